"""Who the clients belong to, what they use, their eviction, and the record of incidents."""
