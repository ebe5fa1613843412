#!/bin/bash
# run.sh DOCKGATE ARG...
# Serves in front of this machine's Docker daemon or, where there is none, of a throwaway engine.
set -euo pipefail
here=$(cd "${0%/*}" && pwd)

if [ -n "${DOCKGATE_UPSTREAM:-}" ] || [ -e /var/run/docker.sock ]; then
	exec "$@"
fi
if [ "$(id -u)" != 0 ] || [ ! -e /etc/debian_version ]; then
	echo "There is no /var/run/docker.sock, and a throwaway engine takes root on Debian. Set DOCKGATE_UPSTREAM to your daemon." >&2
	exec "$@"
fi

"$here/fetch.sh" 28
rootfs=${DOCKGATE_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/dockgate-test}/engine-28
dir=$(mktemp -d /tmp/dockgate-throwaway.XXXXXX)
socket=unix://$dir/docker.sock
trap 'trap "" INT TERM; kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$dir"' EXIT

# shellcheck disable=SC2016 # isolate.sh sets the variable
setpriv --pdeathsig TERM "$here/testbed/isolate.sh" \
	sh -c 'exec "$0" "$1" "$DOCKGATE_TEST_WORK/engine" --host "$2" --default-address-pool base=172.16.0.0/12,size=24' \
	"$here/testbed/dockerd.sh" "$rootfs" "$socket" >"$dir/log" 2>&1 &
until grep -qs "API listen on" "$dir/log"; do
	kill -0 $! 2>/dev/null || { cat "$dir/log" >&2 && exit 1; }
	sleep 0.1
done
mkdir "$dir/bin"
ln -s "$rootfs/usr/bin/docker" "$dir/bin/"
env -i PATH="$dir/bin:/usr/bin:/bin" DOCKER_HOST="$socket" "$here/testbed/busybox.sh" busybox >/dev/null

cat >&2 <<END
This machine has no Docker daemon, so a throwaway Engine 28 is running at $socket.
It has one image, busybox, and no way out to the network. All that it holds is lost when you stop dockgate.
A namespace cannot pull there, so lend it that image: dockgate grant alice use hostimages busybox:latest
END
command -v docker >/dev/null || echo "For a docker CLI: export PATH=\$PATH:$dir/bin" >&2
echo >&2
env -u DOCKGATE_TEST_CACHE DOCKGATE_UPSTREAM="$socket" "$@" &
wait $!
