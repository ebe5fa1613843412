package policy

import (
	"encoding/json"
	"fmt"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"dockgate/authz"
	"dockgate/authz/abac"
	"dockgate/internal/yamlfile"
)

func buildABAC(l *loader, _ string, settings yamlfile.Section) authz.Authorizer {
	var config struct {
		PolicyFile string `yaml:"policyFile"`
	}
	if !settings.Decode(&config) {
		return nil
	}
	if config.PolicyFile == "" {
		settings.Failf("policyFile is missing; name a file of JSON lines, such as abac.jsonl")
		return nil
	}
	path := l.resolve(config.PolicyFile)
	data, err := yamlfile.ReadFile(path)
	if err != nil {
		settings.At("policyFile").Failf("%s", yamlfile.FileProblem(path, err))
		return nil
	}
	var policies []abac.Policy
	at := l.Root(path, nil)
	for number, line := range yamlfile.Lines(string(data)) {
		at.Line = number
		if !at.Full() {
			policies = append(policies, l.readABACLine(at, []byte(line)))
		}
	}
	return abac.New(policies, l.rulesOf("view", "system:discovery"))
}

func (l *loader) readABACLine(at yamlfile.Section, text []byte) abac.Policy {
	var line struct {
		Kind string
		Spec abac.Policy
	}
	if !json.Valid(text) || text[0] != '{' {
		at.Failf(`not a JSON object; write one on each line, in UTF-8, such as {"spec": {"user": "alice", "resource": "containers"}}`)
		return line.Spec
	}
	roots, problem := yamlfile.Parse(at.File, text)
	if problem != nil {
		at.Failf("%s", problem.Message)
		return line.Spec
	}
	at.Node = roots[0]
	setLine(at.Node, at.Line)
	if at.Decode(&line, "apiVersion") {
		at.At("spec").Fail(line.Spec.Validate(Vocabulary()))
	}
	if name := line.Spec.Namespace; name != "*" {
		at.At("spec.namespace").Warn(l.snapshot.CheckNamespace(name))
	}
	if line.Kind != "" && line.Kind != "Policy" {
		at.At("kind").Failf(`must be "Policy", or left out`)
	}
	line.Spec.Source = fmt.Sprintf("%s:%d", filepath.Base(at.File), at.Line)
	return line.Spec
}

func setLine(node *yaml.Node, line int) {
	node.Line = line
	for _, child := range node.Content {
		setLine(child, line)
	}
}
