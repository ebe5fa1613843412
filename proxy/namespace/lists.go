package namespace

import (
	"context"
	"net/http"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/filters"

	"dockgate/engine"
	"dockgate/proxy/api"
)

// listFilter is the part of a list's query that the gateway applies: what concerns the user's view,
// and what the daemon would apply before other namespaces' rows are left out.
type listFilter struct {
	names    []*regexp.Regexp
	projects []string // values of Compose's project label, all of which must match
	ids      []string
	types    []string // of networks
	unused   bool     // only networks that nothing uses
	limit    int
}

// takeFilters moves the filters on names out of the daemon's request. args holds the rest.
func takeFilters(request *engine.Request) (f *listFilter, args filters.Args, err error) {
	args, err = request.Filters()
	if err != nil {
		return nil, args, err
	}
	f = &listFilter{}
	size := 0
	for _, pattern := range args.Get("name") {
		size += compiledSize(pattern)
		if size > maxPatterns {
			return nil, args, engine.Errorf(http.StatusBadRequest, "the name filters are longer than %d characters, counting repeats", maxPatterns)
		}
		// As in the daemon, a name also matches itself, whatever it means as a pattern.
		f.names = append(f.names, regexp.MustCompile("^"+regexp.QuoteMeta(strings.ToValidUTF8(pattern, ""))+"$"))
		if compiled, err := regexp.Compile(pattern); err == nil {
			f.names = append(f.names, compiled)
		}
	}
	engine.SetFilter(args, "name")
	for _, label := range args.Get("label") {
		if project, ok := strings.CutPrefix(label, engine.ProjectLabel+"="); ok {
			f.projects = append(f.projects, project)
			args.Del("label", label)
			args.Add("label", engine.ProjectLabel)
		}
	}
	return f, args, nil
}

// maxPatterns bounds the memory and time that a list's name filters take.
const maxPatterns = 16 << 10

// compiledSize is about the length of a pattern with each repeat written out, as compiling does.
func compiledSize(pattern string) int {
	parsed, err := syntax.Parse(pattern[:min(len(pattern), maxPatterns)], syntax.Perl)
	if err != nil {
		return len(pattern)
	}
	return len(pattern) + repeatedSize(parsed)
}

func repeatedSize(re *syntax.Regexp) int {
	size := 0
	for _, sub := range re.Sub {
		size += 1 + repeatedSize(sub)
	}
	return (size + len(re.Rune)) * max(re.Min, re.Max, 1)
}

func (f *listFilter) isEmpty() bool { return len(f.names)+len(f.projects)+len(f.ids)+f.limit == 0 }

// passes decides on a row in the user's view.
func (f *listFilter) passes(kind engine.Kind, row stub) bool {
	matchesName := func(pattern *regexp.Regexp) bool {
		return pattern.MatchString(row.Name) || kind == engine.Container && pattern.MatchString("/"+row.Name)
	}
	startsID := func(prefix string) bool { return strings.HasPrefix(row.ID, prefix) }
	otherProject := func(project string) bool { return project != row.Labels[engine.ProjectLabel] }
	switch {
	case len(f.names) > 0 && !slices.ContainsFunc(f.names, matchesName):
	case len(f.ids) > 0 && !slices.ContainsFunc(f.ids, startsID):
	case slices.ContainsFunc(f.projects, otherProject):
	case f.unused && row.Name == bridge:
	case len(f.types) == 1 && engine.PredefinedNetwork(row.Name) != (f.types[0] == "builtin"):
	default:
		return true
	}
	return false
}

// keepRows is the step that leaves in a list what the namespace sees and f passes.
func (s *Scope) keepRows(kind engine.Kind, f *listFilter, alsoShown func(stub) bool) api.ReplyStep {
	return func(ctx context.Context, reply *http.Response) error {
		if reply.StatusCode != http.StatusOK {
			return nil
		}
		kept := 0
		return engine.KeepRows(reply, func(_ string, data []byte) (bool, error) {
			row, err := readStub(data)
			if err != nil || !s.sees(ctx, kind, row) && (alsoShown == nil || !alsoShown(row)) {
				return false, err
			}
			row.Name, _ = s.plain(row.storedName())
			row.Labels = s.showLabels(row.Labels)
			if !f.passes(kind, row) {
				return false, nil
			}
			kept++
			return f.limit == 0 || kept <= f.limit, nil
		})
	}
}

// sees reports whether an object is the namespace's own, or one of the host's that it may use.
func (s *Scope) sees(ctx context.Context, kind engine.Kind, found stub) bool {
	return s.showsOwn(kind, found) || s.seesHosts(ctx, kind, found)
}

// showsOwn reports whether an object is the namespace's, and not hidden from its users.
func (s Space) showsOwn(kind engine.Kind, found stub) bool {
	return found.owner(kind) == s.name && (kind != engine.Volume || !isMirror(found.Name))
}

func (s *Scope) listContainers(ctx context.Context) (*api.Plan, error) {
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	f, args, err := takeFilters(plan.Request)
	if err != nil {
		return nil, err
	}
	if limit, err := strconv.Atoi(s.Query.Get("limit")); err == nil && limit > 0 {
		f.limit = limit
		plan.Request.SetQuery("limit")
		plan.Request.SetQuery("all", "1") // which a limit implies
	}
	f.ids = args.Get("id") // the daemon finds nothing for a prefix that another namespace shares
	engine.SetFilter(args, "id")
	args.Add("name", s.namePattern())
	plan.Request.SetFilters(args)
	if !f.isEmpty() { // otherwise the daemon has done it all, and the mapper checks each owner again
		plan.After = append(plan.After, s.keepRows(engine.Container, f, nil))
	}
	return plan, nil
}

func (s *Scope) listVolumes(ctx context.Context) (*api.Plan, error) {
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	f, args, err := takeFilters(plan.Request)
	if err != nil {
		return nil, err
	}
	plan.Request.SetFilters(args)
	plan.After = append(plan.After, s.keepRows(engine.Volume, f, nil))
	return plan, nil
}

func (s *Scope) listNetworks(ctx context.Context) (*api.Plan, error) {
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	f, args, err := takeFilters(plan.Request)
	if err != nil {
		return nil, err
	}
	f.types = args.Get("type") // to the daemon, the namespace's bridge is not built in
	engine.SetFilter(args, "type")
	for _, kind := range f.types {
		if kind != "builtin" && kind != "custom" {
			return nil, engine.Errorf(http.StatusBadRequest, "invalid filter: 'type'='%s'", kind)
		}
	}
	f.unused = slices.Contains(args.Get("dangling"), "true") || slices.Contains(args.Get("dangling"), "1")
	plan.Request.SetFilters(args)

	// A list by label or ID cannot hold a bridge that is not made yet, so it needs no look-up.
	made := args.Contains("label") || args.Contains("id")
	if !made {
		made, err = s.hasBridge(ctx)
	}
	isHostsBridge := func(row stub) bool { return !made && row.Name == bridge }
	plan.After = append(plan.After, s.keepRows(engine.Network, f, isHostsBridge))
	if !made {
		plan.After = append(plan.After, s.listPlaceholder)
	}
	return plan, err
}
