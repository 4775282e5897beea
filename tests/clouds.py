"""Object stores on loopback. As a script: `clouds.py PORT` serves S3 and GCS.

obstore speaks GCS's XML API, which the emulators of GCS lack. That API is S3's with other names
for a few headers, so moto's S3 server stands in for it.
"""

import base64
import hmac
import http.client
import json
import os
import sys
import uuid
from email.utils import formatdate

ACCOUNT, AZURE_KEY = "tests", base64.b64encode(b"dummy azure key").decode()
SECRETS = ("DUMMYID", "dummysecret", AZURE_KEY)


def point_at(scheme, server, monkeypatch):
    """Set an endpoint and credentials, so that no client looks elsewhere for either."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
        monkeypatch.delenv(name)
    for name, value in (_variables(scheme, server) | {"NO_PROXY": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)


def _variables(scheme, server):
    if scheme == "az":
        settings = {"ACCOUNT_NAME": ACCOUNT, "ACCOUNT_KEY": AZURE_KEY}
        settings["ENDPOINT"] = f"{server}/{ACCOUNT}"
        return {f"AZURE_STORAGE_{name}": value for name, value in settings.items()}
    if scheme == "gs":
        account = {"gcs_base_url": server, "disable_oauth": True, "client_email": ""}
        account |= {"private_key": "", "private_key_id": "DUMMYID"}
        return {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account)}
    settings = {"ENDPOINT_URL": server, "REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
    settings |= {"ACCESS_KEY_ID": "DUMMYID", "SECRET_ACCESS_KEY": "dummysecret"}
    return {f"AWS_{name}": value for name, value in settings.items()}


def make_bucket(scheme, server):
    name = uuid.uuid4().hex
    path, headers = f"/{name}", {}
    if scheme == "az":
        path = f"/{ACCOUNT}/{name}?restype=container"
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        lines = ["PUT", *[""] * 11, *map(":".join, headers.items())]
        lines += [f"/{ACCOUNT}/{ACCOUNT}/{name}", "restype:container"]
        digest = hmac.digest(base64.b64decode(AZURE_KEY), "\n".join(lines).encode(), "sha256")
        headers["Authorization"] = f"SharedKey {ACCOUNT}:{base64.b64encode(digest).decode()}"
    connection = http.client.HTTPConnection(server.removeprefix("http://"))
    connection.request("PUT", path, headers=headers)
    assert connection.getresponse().status in (200, 201)
    connection.close()
    return f"{scheme}://{name}"


def serve(port):
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import run_simple

    moto = DomainDispatcherApplication(create_backend_app)

    def translate(request, respond):
        if not request.get("HTTP_AUTHORIZATION", "").startswith("AWS"):
            request["HTTP_AUTHORIZATION"] = "AWS4-HMAC-SHA256 Credential=id/0/us-east-1/s3/request"
        if request.get("HTTP_X_GOOG_IF_GENERATION_MATCH") == "0":
            request["HTTP_IF_NONE_MATCH"] = "*"
        if source := request.get("HTTP_X_GOOG_COPY_SOURCE"):
            request["HTTP_X_AMZ_COPY_SOURCE"] = source
        return moto(request, respond)

    run_simple("127.0.0.1", port, translate, threaded=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
