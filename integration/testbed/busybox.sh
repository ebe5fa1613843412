#!/bin/bash
# busybox.sh TAG
# Imports Debian's static busybox as an image, into the engine that DOCKER_HOST names.
set -euo pipefail
: "${DOCKER_HOST:?}"
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
cd "$root"
chmod 755 .
mkdir bin etc root
mkdir -m 1777 tmp
cp /bin/busybox bin/
bin/busybox --list | grep -vx busybox | perl -lne 'symlink "busybox", "bin/$_"'
printf 'root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n' >etc/passwd
printf 'root:x:0:\nnogroup:x:65534:\n' >etc/group
tar -c . | docker import --change 'CMD ["sh"]' --change 'ENV PATH=/bin' - "$1"
