package main

// Chooses the statements of a native main that a module's setup needs.

import (
	"go/ast"
	"go/token"
	"regexp"
	"slices"
	"strings"
)

type statement struct {
	text string
	// Of main's own variables, but for err.
	declared, changed, used []string
	// It changes something else.
	hasEffect, isKept bool
}

// root returns the name in x, x.field or x[index].
func root(expression ast.Expr) string {
	switch e := expression.(type) {
	case *ast.Ident:
		return e.Name
	case *ast.SelectorExpr:
		return root(e.X)
	case *ast.IndexExpr:
		return root(e.X)
	case *ast.StarExpr:
		return root(e.X)
	}
	return ""
}

func (st *statement) read(node ast.Node, locals []string) {
	var inner []string
	change := func(name string) {
		if slices.Contains(locals, name) {
			st.changed = append(st.changed, name)
		}
	}
	var visit func(ast.Node) bool
	visit = func(node ast.Node) bool {
		inner = append(inner, declaredBy(node)...)
		switch node := node.(type) {
		case *ast.SelectorExpr:
			ast.Inspect(node.X, visit)
			return false
		case *ast.FuncLit:
			defer func(hadEffect bool) { st.hasEffect = hadEffect }(st.hasEffect)
			ast.Inspect(node.Body, visit)
			return false
		case *ast.Ident:
			if slices.Contains(locals, node.Name) {
				st.used = append(st.used, node.Name)
			}
		case *ast.AssignStmt:
			for _, target := range node.Lhs {
				name := root(target)
				change(name)
				st.hasEffect = st.hasEffect || !slices.Contains(slices.Concat(locals, inner, []string{"_", "err"}), name)
			}
		case *ast.UnaryExpr:
			if node.Op == token.AND {
				change(root(node.X))
			}
		case *ast.ExprStmt:
			if call, isCall := node.X.(*ast.CallExpr); isCall {
				change(root(call.Fun))
				// A method may do anything, but those of the logger are known.
				method, isMethod := call.Fun.(*ast.SelectorExpr)
				st.hasEffect = st.hasEffect || isMethod && slices.Contains(locals, root(method)) && !slices.Contains([]string{"BindFlags", "Info"}, method.Sel.Name)
			}
		}
		return true
	}
	ast.Inspect(node, visit)
}

// ungrouped has each line of a `var (…)` by itself.
func (s source) ungrouped(statements []ast.Stmt) (nodes []ast.Node) {
	for _, st := range statements {
		if !strings.HasPrefix(s.of(st), "var ") {
			nodes = append(nodes, st)
			continue
		}
		for _, spec := range st.(*ast.DeclStmt).Decl.(*ast.GenDecl).Specs {
			nodes = append(nodes, spec)
		}
	}
	return nodes
}

// setup keeps what comes after the manager, and of the rest what has an effect or is needed.
func (s source) setup() string {
	var all []*statement
	var locals []string
	hasManager := false
	for _, node := range s.ungrouped(s.main().Body.List) {
		text := s.of(node)
		if _, isSpec := node.(*ast.ValueSpec); isSpec {
			text = "var " + text
		}
		if len(all) > 0 && strings.HasPrefix(text, "if err != nil") {
			// A check goes with the statement that it checks.
			all[len(all)-1].text += "\n" + text
			all[len(all)-1].read(node, locals)
		} else {
			declared := slices.DeleteFunc(declaredBy(node), func(name string) bool { return name == "err" })
			hasManager, locals = hasManager || strings.Contains(text, "oarlock.NewManager("), append(locals, declared...)
			st := &statement{text: text, declared: declared, changed: slices.Clone(declared)}
			st.read(node, locals)
			st.isKept = hasManager || st.hasEffect || len(st.changed) == 0 && !logStatement.MatchString(text) && text != "var err error"
			all = append(all, st)
		}
	}
	var needed []string
	isNeeded := func(name string) bool { return slices.Contains(needed, name) }
	for count := -1; count != len(needed); {
		count = len(needed)
		for _, st := range all {
			st.isKept = st.isKept || slices.ContainsFunc(st.changed, isNeeded)
			for _, name := range st.used {
				if st.isKept && !isNeeded(name) && !slices.Contains(st.declared, name) {
					needed = append(needed, name)
				}
			}
		}
	}
	var lines []string
	for _, st := range all {
		if st.isKept {
			lines = append(lines, st.text)
			for _, unused := range slices.DeleteFunc(st.declared, isNeeded) {
				lines = append(lines, "_ = "+unused)
			}
		}
	}
	body := strings.Join(lines, "\n")
	if first := regexp.MustCompile(`(?m)^[\w, ]*err :=|\berr = `).FindString(body); first == "err = " {
		body = "var err error\n" + body
	}
	return body
}
