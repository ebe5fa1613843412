package engine

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A branch on a route's name is missed when a route is added. What differs between routes belongs
// in a trait or column of the route table, or in a row of the package's own table.
func TestNoCodeComparesARouteWithAConstant(t *testing.T) {
	positions := token.NewFileSet()
	var files []*ast.File
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "cmd", "integration", "testdata"}, entry.Name()):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || path == "../engine/route.go":
			return nil // route.go derives the table's own columns
		}
		file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
		files = append(files, file)
		return err
	})
	if err != nil || len(files) < 100 {
		t.Fatalf("read %d files: %v", len(files), err)
	}
	for _, at := range routeComparisons(files) {
		t.Errorf("%s compares a route with a constant", positions.Position(at))
	}
}

func TestRouteComparisonsAreFound(t *testing.T) {
	for code, want := range map[string]int{
		`_ = x.Route.Right == "get containers"`:            1,
		`_ = login != route.Right`:                         1,
		`_ = call.Route.Resource == string(engine.login)`:  1,
		`_ = x.Path == "/build"`:                           1,
		`_ = strings.HasPrefix(route.Path, "/exec/")`:      1,
		`_ = slices.Contains([]string{"get"}, route.Verb)`: 1,
		`switch x.Route.Verb { case "get": }`:              1,
		`_ = a.Verb == c.Route.Verb`:                       0,
		`_ = handlers[x.Route.Right]`:                      0,
		`_ = a.Verb == "use" || u.Path == "/healthz"`:      0,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", `package p; const login = ""; func f() {`+code+`}`, 0)
		if err != nil {
			t.Fatal(err)
		}
		if got := len(routeComparisons([]*ast.File{file})); got != want {
			t.Errorf("%s: found %d, want %d", code, got, want)
		}
	}
}

// routeComparisons goes by names, not types: a route is whatever is called route or Route.
func routeComparisons(files []*ast.File) (found []token.Pos) {
	constants := constantNames(files)
	for _, file := range files {
		for node := range ast.Preorder(file) {
			operands := comparedOperands(node)
			namesRoute := slices.ContainsFunc(operands, isRouteName) && slices.ContainsFunc(operands, constants.holds)
			namesPath := slices.ContainsFunc(operands, isPathField) && slices.ContainsFunc(operands, isRoutePath)
			if namesRoute || namesPath {
				found = append(found, node.Pos())
			}
		}
	}
	return found
}

// comparedOperands returns what node compares, if it is a comparison of any kind.
func comparedOperands(node ast.Node) (operands []ast.Expr) {
	switch node := node.(type) {
	case *ast.BinaryExpr:
		if node.Op == token.EQL || node.Op == token.NEQ {
			return []ast.Expr{node.X, node.Y}
		}
	case *ast.CallExpr:
		if slices.Contains([]string{"HasPrefix", "HasSuffix", "Contains", "EqualFold"}, lastName(node.Fun)) {
			return node.Args
		}
	case *ast.SwitchStmt:
		if node.Tag == nil {
			return nil
		}
		for _, clause := range node.Body.List {
			operands = append(operands, clause.(*ast.CaseClause).List...)
		}
		return append(operands, node.Tag)
	}
	return operands
}

func lastName(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.Ident:
		return e.Name
	case *ast.SelectorExpr:
		return e.Sel.Name
	}
	return ""
}

// unconverted returns x for T(x).
func unconverted(e ast.Expr) ast.Expr {
	if call, ok := e.(*ast.CallExpr); ok && len(call.Args) == 1 && slices.Contains([]string{"string", "Kind", "Right"}, lastName(call.Fun)) {
		return call.Args[0]
	}
	return e
}

func isRouteName(e ast.Expr) bool {
	field, ok := unconverted(e).(*ast.SelectorExpr)
	return ok && strings.EqualFold(lastName(field.X), "route") &&
		slices.Contains([]string{"Right", "Endpoint", "Path", "Resource", "Subresource", "Verb"}, field.Sel.Name)
}

func isPathField(e ast.Expr) bool { return lastName(e) == "Path" }

func isRoutePath(e ast.Expr) bool {
	literal, ok := e.(*ast.BasicLit)
	return ok && slices.ContainsFunc(Routes, func(route *Route) bool { return strconv.Quote(route.Path) == literal.Value })
}

// nameSet holds the names of constants, from any package.
type nameSet map[string]bool

func constantNames(files []*ast.File) nameSet {
	names := nameSet{}
	for _, file := range files {
		for node := range ast.Preorder(file) {
			declaration, ok := node.(*ast.GenDecl)
			if !ok || declaration.Tok != token.CONST {
				continue
			}
			for _, spec := range declaration.Specs {
				for _, name := range spec.(*ast.ValueSpec).Names {
					names[name.Name] = true
				}
			}
		}
	}
	return names
}

func (names nameSet) holds(e ast.Expr) bool {
	switch e := unconverted(e).(type) {
	case *ast.BasicLit, *ast.CompositeLit:
		return true
	case *ast.SelectorExpr:
		return lastName(e.X) == "engine" && names[e.Sel.Name]
	case *ast.Ident:
		return names[e.Name]
	}
	return false
}
