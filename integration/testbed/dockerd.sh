#!/bin/sh
# dockerd.sh ROOTFS DIR FLAG...
# Runs a cached dockerd that keeps everything in DIR. Only for use below isolate.sh.
set -eu
rootfs=$1 dir=$2
shift 2
mkdir -p "$dir"
[ -e "$dir/daemon.json" ] || echo '{}' >"$dir/daemon.json"
# The daemon asks every plugin that it finds about volumes, and retries one that is down for 15 s.
# So an engine that has no plugin of its own must not see other tests'.
case "$*" in
*--authorization-plugin*) hide=: ;;
*) hide='mkdir -p /run/docker/plugins && mount -t tmpfs none /run/docker/plugins' ;;
esac
exec "${0%/*}/inside.sh" "$rootfs" "${0%/*}/cgroups.sh" "/${DOCKGATE_TEST_WORK##*/}/${dir##*/}" \
	sh -c "$hide"' && exec "$@"' sh dockerd --config-file "$dir/daemon.json" --pidfile "$dir/pid" \
	--data-root "$dir/data" --exec-root "$dir/run" --group root --shutdown-timeout 1 "$@"
