package namespace

import (
	"context"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/filters"

	"dockgate/engine"
)

// narrowing is the part of a list's query that concerns plain names, or that the daemon would
// apply before other namespaces' rows are left out.
type narrowing struct {
	names   []*regexp.Regexp // nil means any
	ids     []string
	types   []string // of networks
	unused  bool     // only networks that nothing uses
	limit   int
	counted int
}

// takeFilters moves the name filter from the request to s.narrow, and lets more do the same for others.
func (s *Scope) takeFilters(more func(filters.Args) error) error {
	args, err := s.Filters()
	if err != nil {
		return err
	}
	for _, pattern := range args.Get("name") {
		// As in the daemon, a name also matches itself, whatever it means as a pattern.
		s.narrow.names = append(s.narrow.names, regexp.MustCompile("^"+regexp.QuoteMeta(strings.ToValidUTF8(pattern, ""))+"$"))
		if compiled, err := regexp.Compile(pattern); err == nil {
			s.narrow.names = append(s.narrow.names, compiled)
		}
	}
	engine.SetFilter(args, "name")
	err = more(args)
	s.SetFilters(args)
	return err
}

func (s *Scope) narrowByName(context.Context) error {
	return s.takeFilters(func(filters.Args) error { return nil })
}

func (s *Scope) narrowContainers(context.Context) error {
	if limit, err := strconv.Atoi(s.Query.Get("limit")); err == nil && limit > 0 {
		s.narrow.limit = limit
		s.SetQuery("limit")
		s.SetQuery("all", "1") // which a limit implies
	}
	return s.takeFilters(func(args filters.Args) error {
		s.narrow.ids = args.Get("id") // the daemon finds nothing for a prefix that another namespace shares
		engine.SetFilter(args, "id")
		args.Add("name", s.prefix)
		return nil
	})
}

func (s *Scope) narrowNetworks(context.Context) error {
	return s.takeFilters(func(args filters.Args) error {
		s.narrow.types = args.Get("type") // to the daemon, the namespace's bridge is not built in
		engine.SetFilter(args, "type")
		s.narrow.unused = slices.Contains(args.Get("dangling"), "true") || slices.Contains(args.Get("dangling"), "1")
		for _, kind := range s.narrow.types {
			if kind != "builtin" && kind != "custom" {
				return engine.Errorf(http.StatusBadRequest, "invalid filter: 'type'='%s'", kind)
			}
		}
		return nil
	})
}

func (n *narrowing) passesID(id string) bool {
	return len(n.ids) == 0 || slices.ContainsFunc(n.ids, func(prefix string) bool { return strings.HasPrefix(id, prefix) })
}

// passes decides on a row by its plain name, and counts it against the limit.
func (n *narrowing) passes(kind engine.Kind, name string) bool {
	matches := func(pattern *regexp.Regexp) bool {
		return pattern.MatchString(name) || kind == engine.Container && pattern.MatchString("/"+name)
	}
	if n.names != nil && !slices.ContainsFunc(n.names, matches) || n.unused && name == bridge {
		return false
	}
	if len(n.types) == 1 && engine.PredefinedNetwork(name) != (n.types[0] == "builtin") {
		return false
	}
	n.counted++
	return n.limit == 0 || n.counted <= n.limit
}
