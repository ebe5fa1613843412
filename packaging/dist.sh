#!/bin/bash
# Writes into dist/, for amd64 and arm64: a static archive and a .deb for Linux, archives for macOS and Windows, and their checksums.
# VERSION overrides the version, which is otherwise the last tag, or else the commit.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

version=${VERSION:-$(git describe --tags --match 'v[0-9]*' 2>/dev/null || git log -1 --date=format:%Y%m%d --format=0.0.0+%cd.%h)}
version=${version#v}
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
export SOURCE_DATE_EPOCH

rm -rf dist
mkdir dist
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# pack SYSTEM ARCH FILE... makes the archive of one system, with the docs and the files. Its folder stays in $stage.
pack() {
	local name=dockgate_${version}_$1_$2
	CGO_ENABLED=0 GOOS=$1 GOARCH=$2 go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$stage/$name/" ./cmd/dockgate
	cp -r docs "${@:3}" "$stage/$name"
	tar -C "$stage" --sort=name --owner=0 --group=0 --mtime="@$SOURCE_DATE_EPOCH" -czf "dist/$name.tar.gz" "$name"
}

for arch in amd64 arm64; do
	pack darwin $arch
	pack windows $arch
	pack linux $arch configs/dockgate.service configs/dockgate.socket
	archive=$stage/dockgate_${version}_linux_$arch deb=$stage/deb-$arch

	install -D "$archive/dockgate" "$deb/usr/bin/dockgate"
	install -Dm644 -t "$deb/lib/systemd/system" configs/dockgate.service configs/dockgate.socket
	install -D packaging/generator "$deb/lib/systemd/system-generators/dockgate"
	# Any change to this file makes dpkg ask, on an upgrade, whether to drop the settings that were made in it.
	install -Dm644 packaging/default "$deb/etc/default/dockgate"
	mkdir -p "$deb/usr/share/doc"
	cp -r docs "$deb/usr/share/doc/dockgate"
	install -Dt "$deb/DEBIAN" packaging/deb/*
	echo /etc/default/dockgate >"$deb/DEBIAN/conffiles"
	cat >"$deb/DEBIAN/control" <<-END
		Package: dockgate
		Version: $version
		Architecture: $arch
		Maintainer: dockgate maintainers
		Section: admin
		Priority: optional
		Description: gateway that lets many users share one Docker daemon
		 A TLS-terminating reverse proxy for the Docker Engine API, with client
		 certificates, RBAC, admission and namespaces.
	END
	dpkg-deb --root-owner-group -Zgzip --build "$deb" "dist/dockgate_${version}_$arch.deb" >/dev/null
done
cd dist
sha256sum -- * | tee "$stage/sums"
mv "$stage/sums" SHA256SUMS
