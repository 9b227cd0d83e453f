"""Linux: processes, locks, files, SELinux and file watching."""
