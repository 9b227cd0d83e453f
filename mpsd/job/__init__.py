"""A private control daemon for one job: no root, no config and no supervisor."""
