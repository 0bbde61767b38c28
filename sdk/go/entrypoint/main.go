// Prints a module's entry point, which `oarlock init` makes from the main.go of a native manager.
//
// It has that file's declarations, and as its setup all that main does between making the manager and starting it.
// The arguments are the path of main.go, and the import path of the SDK.
package main

import (
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"log"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const template = `//go:build wasip1

// The entry point of the oarlock module. When you add a controller to the native manager, add it here too.
package main

import (
%s
%q
oarlock %q
)

%s

func init() {
oarlock.Register(scheme, setup)
}

func setup(%s manager.Manager) {
%s
}

// The host calls the module's exports, and never this.
func main() {}
`

// The host does the work of these statements, and of these options of the manager.
var (
	hostStatement = regexp.MustCompile(`AddHealthzCheck|AddReadyzCheck|(?i:"starting manager")`)
	hostOption    = regexp.MustCompile(`^(Scheme|Metrics|WebhookServer|HealthProbeBindAddress|LeaderElection.*)$`)
)

type source struct {
	text  []byte
	files *token.FileSet
}

func (s source) of(node ast.Node) string {
	return string(s.text[s.files.Position(node.Pos()).Offset:s.files.Position(node.End()).Offset])
}

// setup returns the name of the manager's variable, and the statements that add to it.
func (s source) setup(main *ast.FuncDecl) (string, string) {
	all := main.Body.List
	has := func(part string) func(ast.Stmt) bool {
		return func(statement ast.Stmt) bool { return strings.Contains(s.of(statement), part) }
	}
	first := slices.IndexFunc(all, has(".NewManager("))
	if first < 0 {
		log.Fatal("main does not call NewManager")
	}
	made, isAssignment := all[first].(*ast.AssignStmt)
	if !isAssignment {
		log.Fatal("main does not assign the result of NewManager")
	}
	ast.Inspect(made, func(node ast.Node) bool {
		option, isOption := node.(*ast.KeyValueExpr)
		if isOption && !hostOption.MatchString(s.of(option.Key)) {
			log.Printf("note: the module does not have the manager's option %s", s.of(option.Key))
		}
		return !isOption
	})
	name := s.of(made.Lhs[0])
	last := slices.IndexFunc(all, has(name+".Start("))
	if last < first {
		log.Fatal("main does not start the manager")
	}
	var kept []string
	for place, statement := range all[first+1 : last] {
		checksManager := place == 0 && strings.HasPrefix(s.of(statement), "if err != nil")
		if !checksManager && !hostStatement.MatchString(s.of(statement)) {
			kept = append(kept, s.of(statement))
		}
	}
	body := strings.Join(kept, "\n")
	if strings.Contains(body, " err = ") {
		body = "var err error\n" + body
	}
	return name, body
}

// imports returns those that code uses, and those that are there for their effects. Logins are the host's.
func (s source) imports(file *ast.File, code string) string {
	var kept []string
	for _, spec := range file.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value)
		name := path.Base(regexp.MustCompile(`/v[2-9]$`).ReplaceAllString(imported, ""))
		if spec.Name != nil {
			name = spec.Name.Name
		}
		isUsed := regexp.MustCompile(`\b` + regexp.QuoteMeta(name) + `\.\w`).MatchString(code)
		if isUsed || name == "_" && !strings.HasPrefix(imported, "k8s.io/client-go/plugin/") {
			kept = append(kept, s.of(spec))
		}
	}
	return strings.Join(kept, "\n")
}

func main() {
	log.SetFlags(0)
	text, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	s := source{text, token.NewFileSet()}
	file, err := parser.ParseFile(s.files, os.Args[1], text, 0)
	if err != nil {
		log.Fatal(err)
	}
	var declarations []string
	var name, body string
	for _, declaration := range file.Decls {
		if function, isFunction := declaration.(*ast.FuncDecl); isFunction && function.Name.Name == "main" {
			name, body = s.setup(function)
		} else if !strings.HasPrefix(s.of(declaration), "import") {
			declarations = append(declarations, s.of(declaration))
		}
	}
	// A marker would make kubebuilder's tools take this for the native manager.
	rest := regexp.MustCompile(`\s*// ?\+kubebuilder:.*`).ReplaceAllString(strings.Join(declarations, "\n\n"), "")
	manager := "sigs.k8s.io/controller-runtime/pkg/manager"
	entry, err := format.Source(fmt.Appendf(nil, template, s.imports(file, rest+body), manager, os.Args[2], rest, name, body))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", entry)
}
