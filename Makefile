CACHE := $(or $(DOCKGATE_TEST_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/dockgate-test)
# Integration tests mostly wait for the engine, so more of them run at once than there are cores.
# Vetting is left to `make lint`: here it would check every dependency again, with the race detector and without.
GOTEST := go test -vet=off -count=1 -parallel=6 -timeout=45m
# A pattern of benchmark names, such as BENCH=Proxy/static/ping.
BENCH ?= .
# How many tags, volumes and containers of others BenchmarkCrowd makes, of each kind.
CROWD ?= 5000

.PHONY: build run test test-race test-29 test-vm test-rootless lint bench dist dist-test

build:
	CGO_ENABLED=0 go build -trimpath -o bin/dockgate ./cmd/dockgate

run: build
	@integration/run.sh bin/dockgate

# The race detector makes an integration test several times slower. It sees these, which between
# them use every feature and do the most at once.
RACED := ^TestCore|Soak|Race|Sandbox|Login

test:
	integration/fetch.sh tests
	$(GOTEST) -race $$(go list ./... | grep -v '/integration$$')
	$(GOTEST) -race -run '$(RACED)' ./integration
	$(GOTEST) -skip '$(RACED)' ./integration
	DOCKGATE_TEST_ENGINE=29 $(GOTEST) -run '^TestCore' ./integration
	DOCKGATE_TEST_ENGINE=26 $(GOTEST) -run '^TestCore' ./integration
	DOCKGATE_TEST_ENGINE=20.10 $(GOTEST) -run '^TestCore' ./integration
	DOCKGATE_TEST_ENGINE=remap $(GOTEST) -run '^TestCore' ./integration

# Not part of CI, which has no time for it.
test-race:
	integration/fetch.sh tests
	$(GOTEST) -race ./integration

# Not part of CI, which has time for only the core cases on Engine 29.
test-29:
	integration/fetch.sh tests
	DOCKGATE_TEST_ENGINE=29 $(GOTEST) ./integration

# Not part of CI, for the same reason.
test-rootless:
	integration/fetch.sh tests
	integration/fetch.sh rootless
	DOCKGATE_TEST_ENGINE=rootless $(GOTEST) -run '^TestCore' ./integration

# Not part of CI: an emulated machine with cgroup v2 and systemd is slow.
test-vm:
	integration/fetch.sh vm
	CGO_ENABLED=0 GOARCH=amd64 go build -trimpath -o bin/vm/dockgate ./cmd/dockgate
	integration/vm/run.sh bin/vm/dockgate

lint:
	integration/fetch.sh lint
	go vet ./...
	PATH="$(CACHE)/lint/bin:$$PATH" golangci-lint run

bench:
	integration/fetch.sh 28
	go test -run '^$$' -bench '$(BENCH)' -benchtime=1x -timeout=60m ./integration/bench -crowd $(CROWD)
	go test -run '^$$' -bench '$(BENCH)' ./authz/... ./filesync

dist:
	packaging/dist.sh

# Not part of CI: it compiles everything again, for two architectures.
dist-test: dist
	integration/fetch.sh 28 tools systemd
	go test -tags dist -count=1 ./integration/dist
