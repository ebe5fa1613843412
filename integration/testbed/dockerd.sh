#!/bin/sh
# dockerd.sh ROOTFS DIR FLAG...
# Runs a cached dockerd that keeps everything in DIR. Only for use below isolate.sh.
set -eu
rootfs=$1 dir=$2
shift 2
mkdir -p "$dir"
[ -e "$dir/daemon.json" ] || echo '{}' >"$dir/daemon.json"
exec "${0%/*}/inside.sh" "$rootfs" dockerd --config-file "$dir/daemon.json" --pidfile "$dir/pid" \
	--data-root "$dir/data" --exec-root "$dir/run" --cgroup-parent "/${DOCKGATE_TEST_WORK##*/}/${dir##*/}" \
	--group root --shutdown-timeout 1 "$@"
