package classic

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/build"
)

// authority decides what a Dockerfile may use.
type authority interface {
	// image returns the caller's image, which it pulls if need be.
	image(command string, wanted base) (*build.Image, error)
	sameOnHost(name string, image *build.Image) (bool, error)
	require(host.Need) error
	mayFetch() bool
}

// options are the parameters of a build that decide what its Dockerfile reads.
type options struct {
	args             map[string]*string
	labels           map[string]string
	target, platform string
}

// script is a Dockerfile for the daemon. Engines differ in how they join lines, so each
// instruction is on one line, which is the one where the user's began.
type script struct {
	text  []byte
	steps []step
	// confined says that an ADD has a variable which was kept from becoming a URL.
	confined bool
}

type step struct{ typed, sent string }

type stage struct {
	name     string
	triggers []string // its own ONBUILD instructions
	size     stageSize
}

// rewriter reads a Dockerfile from the top, as the daemon will.
type rewriter struct {
	authority
	options
	*script
	globals          *globals
	growth           *growth
	stages           []stage
	named            map[string]int // the stages before the last
	images, triggers int            // how many it has checked
}

func rewrite(source []byte, o options, a authority) (*script, error) {
	file, err := parseFile(string(source))
	if err != nil {
		return nil, build.Invalid("failed to parse Dockerfile: %v", err)
	}
	r := &rewriter{
		authority: a, options: o, script: &script{}, named: map[string]int{},
		globals: newGlobals(shell.NewLex(file.EscapeToken), o.args), growth: newGrowth(o.args),
	}
	if file.EscapeToken != parser.DefaultEscapeToken {
		r.text = []byte("# escape=" + string(file.EscapeToken))
	}
	line := 1
	for _, node := range file.AST.Children {
		instruction, err := parse(node, file.EscapeToken)
		if err != nil {
			return nil, build.Invalid("dockerfile parse error on line %d: %v", node.StartLine, err)
		}
		_, beginsStage := instruction.(*instructions.Stage)
		if beginsStage && r.inTarget() {
			break // the daemon stops at the target
		}
		if err := r.growth.add(node, instruction); err != nil {
			return nil, err
		}
		sent, err := r.instruction(node, instruction)
		if err != nil {
			return nil, err
		}
		breaks := max(node.StartLine-line, min(len(r.text), 1))
		r.text = append(r.text, strings.Repeat("\n", breaks)+sent...)
		line += breaks
		r.steps = append(r.steps, step{strings.TrimSpace(node.Original), sent})
	}
	return r.script, r.growth.checkStage(o.labels)
}

// inTarget reports whether the current stage is the one that --target names.
func (r *rewriter) inTarget() bool {
	return r.target != "" && len(r.stages) > 0 && strings.EqualFold(r.stages[len(r.stages)-1].name, r.target)
}

// instruction returns the line that the daemon gets.
func (r *rewriter) instruction(node *parser.Node, instruction any) (line string, err error) {
	switch in := instruction.(type) {
	case *instructions.Stage:
		return r.from(in)
	case *instructions.CopyCommand:
		return r.copy(node, in)
	case *instructions.AddCommand:
		return r.add(node, in)
	case *instructions.ArgCommand:
		if len(r.stages) == 0 {
			r.globals.declare(in.Args)
		}
	case *instructions.OnbuildCommand:
		if last := len(r.stages) - 1; last >= 0 {
			r.stages[last].triggers = append(r.stages[last].triggers, in.Expression)
		}
	}
	return strings.TrimSpace(node.Original), nil
}

func (r *rewriter) pin(command string, wanted base) (*build.Image, error) {
	r.images++
	if r.images > engine.MaxRefs {
		return nil, build.Invalid("the Dockerfile names more than %d images", engine.MaxRefs)
	}
	return r.image(command, wanted)
}

// endStage makes the last stage, if there is one, available to those that follow.
func (r *rewriter) endStage() error {
	last := len(r.stages) - 1
	if last < 0 {
		return nil
	}
	r.stages[last].size = r.growth.stage
	if r.stages[last].name != "" {
		r.named[r.stages[last].name] = last
	}
	return r.growth.checkStage(nil)
}

func (r *rewriter) from(in *instructions.Stage) (line string, err error) {
	if err := r.endStage(); err != nil {
		return "", err
	}
	name, err := r.globals.expand(in.BaseName)
	if err != nil {
		return "", err
	}
	platform, err := r.globals.expand(in.Platform)
	if err != nil {
		return "", err
	}
	line = "FROM "
	if in.Platform != "" {
		line += "--platform=" + platform + " "
		if !plainPlatform.MatchString(platform) {
			return "", build.Invalid("failed to parse platform %s", build.Quote(platform))
		}
	}
	var triggers []string
	earlier, isStage := r.named[strings.ToLower(name)]
	switch {
	case isStage:
		name = r.stages[earlier].name
		triggers = r.stages[earlier].triggers
		err = r.growth.fromStage(r.stages[earlier].size)
	case name == "":
		err = build.Invalid("base name (%s) should not be blank", in.BaseName)
	case name == "scratch":
		err = r.growth.fromStage(stageSize{})
	default:
		var image *build.Image
		image, err = r.pin("FROM", base{name, cmp.Or(platform, r.platform)})
		if err == nil {
			name = image.ID
			triggers = image.Config.OnBuild
			err = r.growth.fromImage(&image.Config)
		}
	}
	if err != nil {
		return "", err
	}
	r.stages = append(r.stages, stage{name: in.Name})
	for _, trigger := range triggers {
		if err := r.trigger(trigger); err != nil {
			return "", err
		}
	}
	line += name
	if in.Name != "" {
		line += " AS " + in.Name
	}
	return line, nil
}

var plainPlatform = regexp.MustCompile(`^[\w./-]+$`)

// isStage reports whether the daemon takes the value of --from for a stage, and never for an image.
func (r *rewriter) isStage(from string) bool {
	_, named := r.named[strings.ToLower(from)]
	_, notIndex := strconv.ParseInt(from, 10, 0)
	return named || notIndex == nil
}

func (r *rewriter) copy(node *parser.Node, in *instructions.CopyCommand) (string, error) {
	flags := slices.Clone(node.Flags)
	if in.From != "" && !r.isStage(in.From) {
		image, err := r.pin("COPY --from", base{in.From, r.platform})
		if err != nil {
			return "", err
		}
		flags = append(slices.DeleteFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--from=") }), "--from="+image.ID)
	}
	return transfer("COPY", flags, in.SourcesAndDest), nil
}

// transfer writes COPY or ADD in the form that leaves nothing to split.
func transfer(command string, flags []string, files instructions.SourcesAndDest) string {
	paths, _ := json.Marshal(append(slices.Clone(files.SourcePaths), files.DestPath)) // strings always encode
	return strings.Join(slices.Concat([]string{command}, flags, []string{string(paths)}), " ")
}

// isURL reports whether a source of ADD is a URL, or may be one once the daemon has expanded it.
func isURL(source string) (is, may bool) {
	literal := source
	if at := strings.IndexAny(source, special); at >= 0 {
		literal = source[:at]
	}
	for _, scheme := range []string{"http://", "https://"} {
		is = is || strings.HasPrefix(literal, scheme)
		may = may || literal != source && strings.HasPrefix(scheme, literal)
	}
	return is, may
}

var addURL = host.RemoteFetch.For("ADD from a URL")

// add demands the grant for a URL. For a caller without it, a source that might expand to one
// gets "./" in front, and so stays a path in the context.
func (r *rewriter) add(node *parser.Node, in *instructions.AddCommand) (string, error) {
	for i, source := range in.SourcePaths {
		switch is, may := isURL(source); {
		case is:
			if err := r.require(addURL); err != nil {
				return "", err
			}
		case may && !r.mayFetch():
			in.SourcePaths[i] = "./" + source
			r.confined = true
		}
	}
	return transfer("ADD", node.Flags, in.SourcesAndDest), nil
}

// trigger checks an ONBUILD instruction of a base. It is inside the image, so it cannot be rewritten.
func (r *rewriter) trigger(text string) error {
	r.triggers++
	if r.triggers > maxTriggers {
		return build.Invalid("the build runs more than the limit of %d ONBUILD instructions", maxTriggers)
	}
	unchecked := host.UncheckedBuild.For("the base image's " + build.Quote("ONBUILD "+text))
	file, err := parseFile(text)
	if err != nil || len(file.AST.Children) != 1 || strings.Contains(text, "\n") {
		return r.require(unchecked)
	}
	instruction, err := parse(file.AST.Children[0], file.EscapeToken)
	if err != nil {
		return r.require(unchecked)
	}
	if err := r.growth.add(file.AST.Children[0], instruction); err != nil {
		return err
	}
	switch in := instruction.(type) {
	case *instructions.AddCommand:
		for _, source := range in.SourcePaths {
			if is, may := isURL(source); is || may {
				return r.require(host.RemoteFetch.For(unchecked.Flag))
			}
		}
	case *instructions.CopyCommand:
		if in.From == "" || r.isStage(in.From) {
			return nil
		}
		image, err := r.pin("ONBUILD COPY --from", base{in.From, r.platform})
		if err != nil {
			return err
		}
		if same, err := r.sameOnHost(in.From, image); same || err != nil {
			return err
		}
		return build.Invalid("%s would read the host's image of that name, and not the namespace's: "+
			"build with BuildKit, or have it copy from a stage", unchecked.Flag)
	}
	return nil
}
