package main

// Makes the entry point's file from the native manager's.

import (
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"log"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const entryPointFile = `//go:build wasip1

// The entry point of the oarlock module. When you add a controller to the native manager, add it here too.
package main

import (
%s

oarlock %q
)

%s

func init() {
oarlock.Register(setup)
}

func setup() {
%s
}

// The host calls the module's exports, and never this.
func main() {}
`

// For a manager that is laid out in another way than a scaffold's.
const skeleton = `package main

import (
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

func main() {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	mgr, err := manager.New(config.GetConfigOrDie(), manager.Options{Scheme: scheme})
	utilruntime.Must(err)
	// Add your types to the scheme above, and your controllers and webhooks to the manager here.
	_ = mgr
}
`

var (
	newManager    = regexp.MustCompile(`\b(\w+\.NewManager|manager\.New)\(`)
	getConfig     = regexp.MustCompile(`\b\w+\.GetConfigOrDie\(\)`)
	signalHandler = regexp.MustCompile(`\b\w+\.SetupSignalHandler\(\)`)
	// One would make kubebuilder's tools take this for the native manager.
	marker = regexp.MustCompile(`\s*// ?\+kubebuilder:.*`)
)

type source struct {
	text  string
	files *token.FileSet
	*ast.File
}

func parse(path, text string) source {
	files := token.NewFileSet()
	return source{text, files, must(parser.ParseFile(files, path, text, parser.SkipObjectResolution))}
}

func (s source) offset(position token.Pos) int { return s.files.Position(position).Offset }
func (s source) of(node ast.Node) string       { return s.text[s.offset(node.Pos()):s.offset(node.End())] }

func (s source) main() *ast.FuncDecl {
	for _, declaration := range s.Decls {
		if function, isFunction := declaration.(*ast.FuncDecl); isFunction && function.Name.Name == "main" {
			return function
		}
	}
	return nil
}

// imports returns those that code uses, and those that are there for their effects. Logins are the host's.
func (s source) imports(code string) string {
	var kept, unnamed []string
	for _, spec := range s.Imports {
		unnamed = append(unnamed, must(strconv.Unquote(spec.Path.Value)))
	}
	names := map[string]string{}
	for line := range strings.Lines(string(goList(append([]string{"-find", "-f", `{{printf "%q" .ImportPath}} {{.Name}}`}, unnamed...)...))) {
		path, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		names[path] = name
	}
	var used []string
	ast.Inspect(parse("", "package main\n"+code).File, func(node ast.Node) bool {
		if selector, isSelector := node.(*ast.SelectorExpr); isSelector {
			if name, isName := selector.X.(*ast.Ident); isName {
				used = append(used, name.Name)
			}
		}
		return true
	})
	if slices.Contains(used, "context") && names[`"context"`] == "" {
		kept = append(kept, `"context"`)
	}
	for place, spec := range s.Imports {
		if place > 0 && strings.Contains(s.text[s.offset(s.Imports[place-1].End()):s.offset(spec.Pos())], "\n\n") {
			kept = append(kept, "")
		}
		name := names[spec.Path.Value]
		if spec.Name != nil {
			name = spec.Name.Name
		}
		if slices.Contains(used, name) || name == "." || name == "_" && !strings.Contains(spec.Path.Value, "k8s.io/client-go/plugin/") {
			kept = append(kept, s.of(spec))
		}
	}
	return strings.Join(kept, "\n")
}

func entryPoint(path, sdk string) []byte {
	s := parse(path, strings.ReplaceAll(string(must(os.ReadFile(path))), "\r\n", "\n"))
	isSkeleton := s.main() == nil || !newManager.MatchString(s.of(s.main()))
	if isSkeleton {
		log.Printf("note: the function main of %s makes no manager, so add your controllers to the entry point yourself", path)
		s = parse(path, skeleton)
	}
	text := newManager.ReplaceAllString(s.withoutHostWork(), "oarlock.NewManager(")
	text = signalHandler.ReplaceAllString(getConfig.ReplaceAllString(text, "oarlock.Config()"), "context.Background()")
	s = parse(path, marker.ReplaceAllString(text, "")).withoutUnused()
	var declarations []string
	for _, declaration := range s.Decls {
		if declaration != s.main() && !strings.HasPrefix(s.of(declaration), "import") {
			declarations = append(declarations, s.of(declaration))
		}
	}
	rest, body := strings.Join(declarations, "\n\n"), strings.Trim(s.of(s.main().Body), "{}\n")
	if !isSkeleton {
		body = s.setup()
	}
	return must(format.Source(fmt.Appendf(nil, entryPointFile, s.imports(rest+"\nfunc _() {"+body+"\n}"), sdk, rest, body)))
}
