package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
)

const variablesFile = `package %s

import oarlockruntime "runtime"

func init() {
%s}
`

// survey has one more file for each of the project's packages, by its path, which lists its variables for the SDK.
func survey(sdk string) []byte {
	files, usesExec := map[string]string{}, false
	listed := goList("-deps", "-json=ImportPath,Name,Dir,GoFiles,Module", path.Dir(sdk))
	for decoder := json.NewDecoder(bytes.NewReader(listed)); decoder.More(); {
		var p struct {
			ImportPath, Name, Dir string
			GoFiles               []string
			Module                struct{ Main bool }
		}
		must(0, decoder.Decode(&p))
		usesExec = usesExec || p.ImportPath == "k8s.io/client-go/tools/remotecommand"
		if !p.Module.Main || p.ImportPath == sdk {
			continue
		}
		lines := ""
		for _, file := range p.GoFiles {
			for _, name := range variablesOf(filepath.Join(p.Dir, file)) {
				lines += fmt.Sprintf("oarlockruntime.OarlockVariables[%q] = &%s\n", p.ImportPath+"."+name, name)
			}
		}
		if lines != "" {
			files[filepath.Join(p.Dir, "oarlock_variables.go")] = fmt.Sprintf(variablesFile, p.Name, lines)
		}
	}
	return must(json.Marshal(map[string]any{"Variables": files, "UsesExec": usesExec}))
}

func variablesOf(path string) (names []string) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments|parser.SkipObjectResolution)
	// The compiler says best what is wrong with a file.
	if err != nil || ast.IsGenerated(file) {
		return nil
	}
	for _, declaration := range file.Decls {
		names = append(names, declaredBy(declaration)...)
	}
	return names
}

// declaredBy returns the variables of a `var` or a `:=`.
func declaredBy(node ast.Node) (names []string) {
	add := func(expression ast.Expr) {
		if name, isName := expression.(*ast.Ident); isName && name.Name != "_" {
			names = append(names, name.Name)
		}
	}
	switch node := node.(type) {
	case *ast.GenDecl:
		for _, spec := range node.Specs {
			if node.Tok == token.VAR {
				names = append(names, declaredBy(spec)...)
			}
		}
	case *ast.ValueSpec:
		for _, name := range node.Names {
			add(name)
		}
	case *ast.AssignStmt:
		for _, target := range node.Lhs {
			if node.Tok == token.DEFINE {
				add(target)
			}
		}
	}
	return names
}
