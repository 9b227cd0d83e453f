"""The process that owns the daemons so that they outlive mpsd, and the supervisor's side of it."""
