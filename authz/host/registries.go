package host

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

const dockerHub = "docker.io"

// RegistryNeeds lists what it takes to contact the registry of an image. Refusals show the image
// after command, such as "FROM". The error is a 400 for text that is no image name.
func RegistryNeeds(command, image string) ([]Need, error) {
	if len(image) > engine.MaxName {
		return nil, engine.Errorf(http.StatusBadRequest, "%s %s: the name is longer than %d bytes", command, show(image), engine.MaxName)
	}
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return nil, engine.Errorf(http.StatusBadRequest, "%s", show(err.Error()))
	}
	return hostNeeds(command+" "+show(reference.FamiliarString(named)), reference.Domain(named))
}

// hostNeeds takes "HOST[:PORT]", with or without a scheme and path, as the daemon does for a login.
func hostNeeds(flag, address string) ([]Need, error) {
	if !strings.HasPrefix(address, "https://") && !strings.HasPrefix(address, "http://") {
		address = "https://" + address
	}
	target, err := url.Parse(address)
	if err != nil {
		return nil, engine.Errorf(http.StatusBadRequest, "%s: the registry's address is not valid", flag)
	}
	name := strings.ToLower(target.Host)
	if slices.Contains([]string{"index.docker.io", "registry-1.docker.io"}, name) {
		name = dockerHub
	}
	needs := []Need{{Flag: flag, Resource: "registries", Name: show(name)}}
	switch host := target.Hostname(); {
	case IsLocalHost(host):
		needs = append(needs, localRegistry.For(flag))
	case name != dockerHub:
		local := localRegistry.For(flag)
		local.ifLocal = host
		local.remark = ", as " + show(host) + " resolves to a loopback or link-local address"
		needs = append(needs, local)
	}
	return needs, nil
}

// The C resolver reads "127.1" and "0x7f000001" as addresses, and Go maps some letters outside
// ASCII to those in "localhost".
var doubtfulHost = regexp.MustCompile(`(^|\.)(\d*|0x[0-9a-f]*|localhost\d?|localdomain\d?|ip6-localhost|ip6-loopback)$|[^\w.-]`)

// IsLocalHost reports whether host, by its spelling alone, may be the daemon's own machine or a
// link-local service such as a cloud's metadata server.
func IsLocalHost(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return isLocal(ip)
	}
	return doubtfulHost.MatchString(strings.TrimSuffix(strings.ToLower(host), "."))
}

// ResolvesToLocal is [IsLocalHost] for the addresses that a name has at this moment.
func ResolvesToLocal(ctx context.Context, daemon *daemon.Client, host string) bool {
	return slices.ContainsFunc(daemon.Addresses(ctx, host), isLocal)
}

func isLocal(ip netip.Addr) bool { return !ip.Unmap().IsGlobalUnicast() }

func (s *collector) addAll(needs []Need, err error) {
	s.ok(err)
	for _, need := range needs {
		s.add(need)
	}
}

func (s *collector) image(command, image string) { s.addAll(RegistryNeeds(command, image)) }

func (s *collector) pullOrImport() {
	if image := s.query("fromImage"); image != "" {
		s.image("docker pull", image)
	} else {
		s.when(s.query("fromSrc") != "-", RemoteFetch, "docker import from a URL")
	}
}

func (s *collector) search() {
	address, _, hasPath := strings.Cut(s.query("term"), "/")
	if !hasPath || !strings.ContainsAny(address, ".:") && address != "localhost" {
		address = dockerHub
	}
	s.addAll(hostNeeds("docker search", address))
}

func (s *collector) login(body *engine.Login) {
	address := body.ServerAddress
	if address == "" {
		address = dockerHub
	}
	s.addAll(hostNeeds("docker login", address))
}
