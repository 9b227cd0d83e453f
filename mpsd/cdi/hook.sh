# Fails a container's start unless its share is served now: CUDA would run it without limits.
# The runtime runs this text on the host, where mpsd need not be installed.
# Arguments: the device's name, the status file, the daemon's marker and lock, the share as the
# status has it (for a holder, its UUID), the seconds to wait, and for a holder its daemon's name.
PATH=/usr/bin:/bin:/run/current-system/sw/bin
name=$1 status=$2 started=$3 lock=$4 share=$5 wait_s=$6 daemon=$7
read -r began _ </proc/uptime

# The kernel's word that a process holds this inode, on the file system of standard input.
held() {
    mount=$(sed -n 's/^mnt_id:[[:space:]]*//p' /proc/self/fdinfo/0)
    set -- "$1" $(sed -n "s/^$mount [0-9]* \([0-9]*\):\([0-9]*\) .*/\1 \2/p" /proc/self/mountinfo)
    grep -q "^[0-9]*: POSIX .* WRITE .* $(printf %02x:%02x "$2" "$3"):$1 " /proc/locks
}

# In the status, a daemon's state and GPUs come before its name, and the phase after all daemons.
admits_holder() {
    gpus='("uuid": "[^"]*")*'
    grep -oE '"(state|uuid|name|phase)": "[^"]*"' | tr -d '\n' | grep -qE \
        "\"(ready|draining)\"($gpus\"uuid\": \"$share\"$gpus)?\"name\": \"$daemon\".*\"running\""
}

# The daemon's lock is never opened: a container may have put a link or a FIFO in its place.
served() {
    held "$(stat -L -c %i /proc/self/fd/0)" || return
    why='its control daemon is not ready'
    held "$(stat -c %i "$lock")" || return
    [ -z "$daemon" ] || { admits_holder; return; }
    [ -e "$started" ] || return
    why='its share is unhealthy, or has changed'
    grep -qF -e "$share"
}

until why='mpsd is not running'; served 2>/dev/null <"$status"; do
    read -r now _ </proc/uptime
    if [ $((${now%.*} - ${began%.*})) -ge "$wait_s" ]; then
        echo "mpsd: not starting the container with $name: $why; see \`mpsd status\`" >&2
        exit 1
    fi
    sleep 0.1
done
