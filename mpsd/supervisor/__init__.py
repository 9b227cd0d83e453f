"""The lifecycle table, one task per daemon, reconciliation and saved state."""
