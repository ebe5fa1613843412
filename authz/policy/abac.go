package policy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"dockgate/authz"
	"dockgate/authz/abac"
)

var plainLines = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n")

func buildABAC(l *loader, _ string, settings section) authz.Authorizer {
	var config struct {
		PolicyFile string `yaml:"policyFile"`
	}
	if !settings.decode(&config) {
		return nil
	}
	if config.PolicyFile == "" {
		settings.failf("policyFile is missing; name a file of JSON lines, such as abac.jsonl")
		return nil
	}
	path := l.resolve(config.PolicyFile)
	data, err := readFile(path)
	if len(data) > maxFileSize {
		err = errTooLarge
	}
	if err != nil {
		settings.at("policyFile").fail(err)
		return nil
	}
	var policies []abac.Policy
	at := section{loader: l, file: path}
	for line := range bytes.Lines([]byte(plainLines.Replace(string(data)))) {
		at.line++
		if line = bytes.TrimSpace(line); len(line) > 0 && line[0] != '#' && !l.problems.full() {
			policies = append(policies, readABACLine(at, line))
		}
	}
	return abac.New(policies, l.rulesOf("view", "system:discovery"))
}

func readABACLine(at section, text []byte) abac.Policy {
	var line struct {
		Kind string
		Spec abac.Policy
	}
	if !json.Valid(text) || text[0] != '{' {
		at.failf(`not a JSON object; write one on each line, in UTF-8, such as {"spec": {"user": "alice", "resource": "containers"}}`)
		return line.Spec
	}
	roots, problem := parse(at.file, text)
	if problem != nil {
		at.failf("%s", problem.Message)
		return line.Spec
	}
	at.node = roots[0]
	setLine(at.node, at.line)
	if at.decode(&line, "apiVersion") {
		at.at("spec").fail(line.Spec.Validate(Vocabulary()))
	}
	if line.Kind != "" && line.Kind != "Policy" {
		at.at("kind").failf(`must be "Policy", or left out`)
	}
	line.Spec.Source = fmt.Sprintf("%s:%d", filepath.Base(at.file), at.line)
	return line.Spec
}

func setLine(node *yaml.Node, line int) {
	node.Line = line
	for _, child := range node.Content {
		setLine(child, line)
	}
}
