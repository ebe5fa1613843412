// Package sites writes the configuration of a Traefik that all namespaces share. Each site's host name
// ends in its namespace's, and nothing that a user writes becomes a rule.
//
// Traefik's own Docker provider cannot be shared: it takes rules from any container's labels, even
// those of an image, or of a build's step.
package sites

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"dockgate/authz"
	"dockgate/engine"
)

// Label asks for a container to be published. Its value is "NAME" or "NAME:PORT".
const Label = "dockgate.site"

// Site is one container that serves NAME.NAMESPACE.DOMAIN. Name and Namespace are DNS labels.
type Site struct {
	Name, Namespace string
	// Address is the container's "IP:PORT".
	Address string
}

// Configuration is a document for Traefik's HTTP provider.
type Configuration struct {
	HTTP struct {
		Routers  map[string]router  `json:"routers"`
		Services map[string]service `json:"services"`
	} `json:"http,omitzero"` // Traefik refuses it empty
}

type router struct {
	Rule    string `json:"rule"`
	Service string `json:"service"`
}

type service struct {
	LoadBalancer struct {
		Servers []server `json:"servers"`
	} `json:"loadBalancer"`
}

type server struct {
	URL string `json:"url"`
}

// CheckDomain refuses text that is no domain name.
func CheckDomain(domain string) error {
	for label := range strings.SplitSeq(domain, ".") {
		if authz.CheckNamespaceName(label) != nil {
			return engine.Errorf(http.StatusBadRequest, "give the sites' domain in lower case, as in /sites?domain=apps.example.com")
		}
	}
	return nil
}

// Configure routes each host name to its containers. Several with one name share its requests.
func Configure(domain string, list []Site) Configuration {
	var c Configuration
	if len(list) == 0 {
		return c
	}
	c.HTTP.Routers = map[string]router{}
	c.HTTP.Services = map[string]service{}
	// Traefik reloads whenever the document differs, so its order must not change by chance.
	for _, site := range slices.SortedFunc(slices.Values(list), func(a, b Site) int { return strings.Compare(a.Address, b.Address) }) {
		key := site.Name + "_" + site.Namespace
		c.HTTP.Routers[key] = router{Rule: fmt.Sprintf("Host(`%s.%s.%s`)", site.Name, site.Namespace, domain), Service: key}
		balanced := c.HTTP.Services[key]
		balanced.LoadBalancer.Servers = append(balanced.LoadBalancer.Servers, server{"http://" + site.Address})
		c.HTTP.Services[key] = balanced
	}
	return c
}
