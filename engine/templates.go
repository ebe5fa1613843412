package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/template/parse"
)

// The daemon runs Go templates from requests, such as a log tag, with no limit on time or memory.
const (
	// maxTemplateValues is how many fields and variables the templates of one request may read.
	maxTemplateValues = 128
	// maxTemplateString is the length of the longest format or separator.
	maxTemplateString = 16
)

var (
	// plainFunctions give no more text than they take.
	plainFunctions = strings.Fields("and or not eq ne lt le gt ge len index slice lower upper title truncate split")
	// growingFunctions can multiply a text, so a template may call one, once.
	growingFunctions = strings.Fields("join json printf")
)

// checkTemplates refuses templates whose work is out of proportion to their length.
func checkTemplates(texts ...string) error {
	var check templateCheck
	for _, text := range texts {
		if !strings.Contains(text, "{{") {
			continue
		}
		tree := parse.New("")
		tree.Mode = parse.SkipFuncCheck
		defined := map[string]*parse.Tree{}
		_, err := tree.Parse(text, "", "", defined)
		check.grown = false
		for _, part := range defined {
			err = errors.Join(err, check.node(part.Root))
		}
		if err != nil {
			return badRequest("a template in the request cannot be run safely: %.200v", err)
		}
	}
	return nil
}

type templateCheck struct {
	values int  // read by all templates so far
	grown  bool // this template has called one of growingFunctions
}

func (c *templateCheck) node(node parse.Node) error {
	switch node := node.(type) {
	case *parse.ListNode:
		if node != nil {
			return c.nodes(node.Nodes...)
		}
	case *parse.ActionNode:
		return c.node(node.Pipe)
	case *parse.IfNode:
		return c.nodes(node.Pipe, node.List, node.ElseList)
	case *parse.WithNode:
		return c.nodes(node.Pipe, node.List, node.ElseList)
	case *parse.ChainNode:
		return c.node(node.Node)
	case *parse.PipeNode:
		return c.pipeline(node)
	case *parse.FieldNode, *parse.DotNode, *parse.VariableNode:
		c.values++
		if c.values > maxTemplateValues {
			return fmt.Errorf("together they read more than %d values", maxTemplateValues)
		}
	case *parse.RangeNode, *parse.TemplateNode:
		return errors.New("range, template and block are not allowed")
	case *parse.IdentifierNode:
		if !slices.Contains(plainFunctions, node.Ident) {
			return fmt.Errorf("the function %s is not allowed here", node.Ident)
		}
	}
	return nil
}

func (c *templateCheck) nodes(nodes ...parse.Node) error {
	for _, node := range nodes {
		if err := c.node(node); err != nil {
			return err
		}
	}
	return nil
}

func (c *templateCheck) pipeline(pipe *parse.PipeNode) error {
	for i, command := range pipe.Cmds {
		args := command.Args
		function, isCall := args[0].(*parse.IdentifierNode)
		if isCall && slices.Contains(growingFunctions, function.Ident) {
			args = args[1:]
			if c.grown || i > 0 || !growsLittle(function.Ident, args) {
				return fmt.Errorf("only one call of join, json or printf is allowed, first in its pipeline, "+
					"with a quoted separator or format of up to %d bytes", maxTemplateString)
			}
			c.grown = true
		}
		if err := c.nodes(args...); err != nil {
			return err
		}
	}
	return nil
}

// growsLittle reports whether the call's format or separator is a short constant. The separator
// of join comes last in a log tag, and first in Swarm.
func growsLittle(function string, args []parse.Node) bool {
	isShort := func(arg parse.Node) bool {
		text, isString := arg.(*parse.StringNode)
		return isString && len(text.Text) <= maxTemplateString
	}
	return function == "json" || len(args) > 0 && isShort(args[0]) || function == "join" && len(args) == 2 && isShort(args[1])
}
