"""The runs that commit. Each reads its input once, then drafts a commit from the space's history.

A draft is planned again if another writer changes the space first.
"""
