"""Every copy of a view that an online store may hold: Feast can keep one for each version."""

from feast import FeatureView, RepoConfig
from feast.infra.online_stores.online_store import OnlineStore
from feast.infra.registry.base_registry import BaseRegistry

from stablevec.feast import compat
from stablevec.feast.online import open_table
from stablevec.feast.serving import OnlineCopy
from stablevec.feast.views import StoredView


def online_copies(
    store: OnlineStore, config: RepoConfig, registry: BaseRegistry, name: str
) -> list[OnlineCopy]:
    """The copies of the view `name`, that of its current version first.

    `enable_online_feature_view_versioning` may have been set otherwise in the past, so each version
    is looked for under both settings. No request reaches what the other setting left behind.
    """
    versions = _versions(registry, config.project, name)
    taken = neighbours(store, config, registry, name)
    copies: dict[tuple[str, str], OnlineCopy] = {}
    versioned = config.registry.enable_online_feature_view_versioning
    for setting in (config, compat.with_versioning(config, not versioned)):
        for version in versions:
            table, current = open_table(store, setting, version), not copies
            shared = any(each.table.address == table.address for each in copies.values())
            if current or table.address not in taken:
                reachable = setting is config and not shared
                found = OnlineCopy(table, registry, current, reachable)
                copies.setdefault((table.address, table.key_form), found)
    return list(copies.values())


def neighbours(
    store: OnlineStore, config: RepoConfig, registry: BaseRegistry, name: str
) -> dict[str, str]:
    """The project's other online views, by the address of their table."""
    views = registry.list_feature_views(config.project)
    others = [view for view in views if view.online and view.name != name]
    return {open_table(store, config, view).address: view.name for view in others}


def _versions(registry: BaseRegistry, project: str, name: str) -> list[FeatureView]:
    """The view as it is now, then each of its recorded versions that is stablevec's."""
    view = registry.get_feature_view(name, project)
    try:
        records = registry.list_feature_view_versions(name, project)
    except NotImplementedError:  # the remote and Snowflake registries keep no versions
        return [view]
    numbers = [record["version_number"] for record in records]
    recorded = [registry.get_feature_view_by_version(name, project, each) for each in numbers]
    return [view, *filter(StoredView.is_ours, recorded)]
