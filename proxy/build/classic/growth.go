package classic

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/moby/buildkit/frontend/dockerfile/command"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"dockgate/engine"
	"dockgate/proxy/build"
)

// growth follows how large the daemon will find a Dockerfile. It expands variables in its own
// memory and with no limit, so twenty short lines can take gigabytes.
type growth struct {
	bytes *bound
	// dashes bounds the ranges in a word of EXPOSE, which the daemon stores port by port.
	dashes *bound
	// args is the size of the build arguments, which the history repeats for each RUN.
	args int
	// total is the size of all instructions so far, with the base of each stage.
	total int
	stage stageSize
}

// stageSize is what the current stage would hand to one that is built on it.
type stageSize struct {
	base *container.Config
	// config is all that the stage holds, and metadata what its instructions add under [engine.MaxMetadata].
	config, metadata int
}

// effects says, for each instruction that does either, whether the daemon expands it, and whether it
// adds to the metadata that lists show.
var effects = map[string]struct{ expanded, metadata bool }{
	command.Add:         {expanded: true},
	command.Arg:         {expanded: true},
	command.Copy:        {expanded: true},
	command.Env:         {expanded: true},
	command.Expose:      {expanded: true},
	command.Label:       {expanded: true, metadata: true},
	command.StopSignal:  {expanded: true, metadata: true},
	command.User:        {expanded: true, metadata: true},
	command.Volume:      {expanded: true, metadata: true},
	command.Workdir:     {expanded: true, metadata: true},
	command.Cmd:         {metadata: true},
	command.Entrypoint:  {metadata: true},
	command.Healthcheck: {metadata: true},
	command.Onbuild:     {metadata: true},
	command.Shell:       {metadata: true},
}

const (
	// What the daemon stores for one exposed port, and lists for one volume.
	portSize   = 16
	volumeSize = 256
	maxPort    = 65535
)

func newGrowth(args map[string]*string) *growth {
	g := &growth{bytes: newBound(encodedSize), dashes: newBound(countDashes)}
	for name, value := range args {
		if value != nil {
			g.setLiteral(name, *value)
			g.args += len(name) + encodedSize(*value)
		}
	}
	return g
}

func (g *growth) setLiteral(name, value string) {
	g.bytes.set(name, min(encodedSize(value), tooMuch))
	g.dashes.set(name, min(strings.Count(value, "-"), tooMuch))
}

// assign takes the words of one ENV or ARG, and returns the size of the value.
func (g *growth) assign(name, value string) int {
	size := g.bytes.of(value)
	dashes := g.dashesIn(value)
	g.bytes.set(name, size)
	g.dashes.set(name, dashes)
	return size
}

// fromImage begins a stage on an image.
func (g *growth) fromImage(config *container.Config) error {
	for _, variable := range config.Env {
		name, value, _ := strings.Cut(variable, "=")
		g.setLiteral(name, value)
	}
	return g.fromStage(stageSize{base: config, config: configSize(config)})
}

func configSize(config *container.Config) int {
	encoded, _ := json.Marshal(config) // it was decoded from JSON
	return len(encoded)
}

// fromStage begins a stage on an earlier one.
func (g *growth) fromStage(earlier stageSize) error {
	g.stage = earlier
	g.total += earlier.config
	return g.checkTotal("FROM")
}

// add takes an instruction, as its node and parsed.
func (g *growth) add(node *parser.Node, instruction any) error {
	effect := effects[strings.ToLower(node.Value)]
	size := encodedSize(node.Original)
	if effect.expanded {
		size = g.bytes.of(strings.Join(node.Flags, " "))
		for word := node.Next; word != nil; word = word.Next {
			size = min(size+g.bytes.of(word.Value)+1, tooMuch)
		}
	}
	switch in := instruction.(type) {
	case *instructions.EnvCommand:
		for _, pair := range in.Env {
			g.assign(pair.Key, pair.Value)
		}
	case *instructions.ArgCommand:
		for _, pair := range in.Args {
			g.args = min(g.args+len(pair.Key)+g.assign(pair.Key, pair.ValueString()), tooMuch)
		}
	case *instructions.RunCommand:
		size += g.args
	case *instructions.VolumeCommand:
		size += volumeSize * len(in.Volumes)
	case *instructions.ExposeCommand:
		for _, word := range in.Ports {
			size = min(size+portSize*g.ports(word), tooMuch)
		}
	}
	g.total += size
	g.stage.config += size
	if effect.metadata {
		g.stage.metadata += size
	}
	return g.checkTotal(node.Original)
}

func (g *growth) checkTotal(instruction string) error {
	if g.total <= build.MaxImageConfig {
		return nil
	}
	return build.Invalid("at %s the instructions, with their variables and port ranges expanded, can take more than the limit of %d KiB: "+
		"keep large data in a file", build.Quote(instruction), build.MaxImageConfig>>10)
}

// checkStage is called at the end of a stage, with the labels that it gets from outside the Dockerfile.
func (g *growth) checkStage(labels map[string]string) error {
	if g.stage.metadata == 0 && len(labels) == 0 { // it is its base
		return nil
	}
	return engine.CheckMetadata(g.stage.base, labels, strings.Repeat("x", g.stage.metadata))
}

var (
	portRange = regexp.MustCompile(`^(\d{1,5})-(\d{1,5})(/\w+)?$`)
	// withDefault is the start of ${NAME:-TEXT}, whose dash is an operator.
	withDefault = regexp.MustCompile(`\$\{\w+:?-`)
)

// ports is the most that a word of EXPOSE stands for.
func (g *growth) ports(word string) int {
	if match := portRange.FindStringSubmatch(word); match != nil {
		first, _ := strconv.Atoi(match[1]) // they are digits
		last, _ := strconv.Atoi(match[2])
		return max(last-first+1, 1)
	}
	return 1 + maxPort*min(g.dashesIn(word), tooMuch/maxPort)
}

func (g *growth) dashesIn(word string) int {
	dashes := g.dashes.of(word)
	if dashes > 0 && replacesAll.MatchString(word) { // it can turn every character into one
		return g.bytes.of(word)
	}
	return dashes
}

func countDashes(word string) int {
	if !strings.ContainsAny(word, "\"'\\`") {
		word = withDefault.ReplaceAllString(word, "")
	}
	return strings.Count(word, "-")
}

// CheckChanges holds the changes of a commit or an import to the limits of a Dockerfile, as the same
// code of the daemon's expands them. env has the variables that they start with. Errors are 400s.
func CheckChanges(changes, env []string) error {
	text := strings.Join(changes, "\n")
	if strings.TrimSpace(text) == "" {
		return nil
	}
	file, err := parseFile(text)
	if err != nil {
		return build.Invalid("failed to parse the changes: %v", err)
	}
	g := newGrowth(nil)
	if err := g.fromImage(&container.Config{Env: env}); err != nil {
		return err
	}
	for _, node := range file.AST.Children {
		instruction, err := instructions.ParseInstruction(node)
		if err != nil {
			return build.Invalid("%v", err)
		}
		if err := g.add(node, instruction); err != nil {
			return err
		}
	}
	return g.checkStage(nil)
}
