package main

// Takes out of a native main file what the host does for every plugin.

import (
	"go/ast"
	"log"
	"regexp"
	"slices"
	"strings"
)

const hostOptions = `(Metrics|WebhookServer|Logger|(HealthProbe|Pprof)BindAddress|LeaderElection\w*|` +
	`LeaseDuration|RenewDeadline|RetryPeriod|GracefulShutdownTimeout|\w+EndpointName)`

var (
	managerOptions = regexp.MustCompile(`^(ctrl|controllerruntime|manager)\.Options$`)
	hostOption     = regexp.MustCompile(`^` + hostOptions + `$`)
	hostStatement  = regexp.MustCompile(`^(err :?= |[\w.]+\.(Must|Fatal)\()?[\w.]*(\.Add(Healthz|Readyz)Check\(|\.SetLogger\(|(?i:mgr|manager)\.Start\(|` +
		`\.Add\(\w*CertWatcher\)|\.Info\((?i:"starting manager"))|^(?i:\w*opt\w*)\.` + hostOptions + `(\.[\w.]+)? = `)
	logStatement = regexp.MustCompile(`^[\w.()]+\.Info\(`)
)

// isHostWork is also true for an `if` that does nothing else, but for logging.
func (s source) isHostWork(node ast.Node) bool {
	switch node := node.(type) {
	case *ast.ExprStmt, *ast.AssignStmt:
		return hostStatement.MatchString(s.of(node))
	case *ast.IfStmt:
		return s.isHostWork(node.Init) || s.isOnlyHostWork(node.Body) && (node.Else == nil || s.isOnlyHostWork(node.Else))
	}
	return false
}

func (s source) isOnlyHostWork(branch ast.Stmt) bool {
	block, isBlock := branch.(*ast.BlockStmt)
	if !isBlock {
		return s.isHostWork(branch)
	}
	work := slices.DeleteFunc(slices.Clone(block.List), func(st ast.Stmt) bool { return logStatement.MatchString(s.of(st)) })
	return len(work) > 0 && !slices.ContainsFunc(work, func(st ast.Stmt) bool { return !s.isHostWork(st) })
}

// withoutHostWork returns the file's text.
func (s source) withoutHostWork() string {
	var kept strings.Builder
	done, removed := 0, map[ast.Node]bool{}
	// Natively, these run only as the manager ends.
	hasStarted := false
	for _, st := range s.main().Body.List {
		if _, isDeferred := st.(*ast.DeferStmt); isDeferred || hasStarted && !strings.HasPrefix(s.of(st), "if err != nil") {
			log.Printf("note: a module never shuts down, so its entry point lacks: %s", strings.SplitN(s.of(st), "\n", 2)[0])
			removed[st] = true
		}
		hasStarted = hasStarted || s.isHostWork(st) && strings.Contains(s.of(st), ".Start(")
	}
	ast.Inspect(s.File, func(node ast.Node) bool {
		if removed[node] {
			kept.WriteString(s.text[done:s.offset(node.Pos())])
			done = len(s.text) - len(strings.TrimLeft(s.text[s.offset(node.End()):], ", \t\n"))
			return false
		}
		switch node := node.(type) {
		case *ast.BlockStmt:
			for place, st := range node.List {
				followsRemoved := place > 0 && removed[node.List[place-1]] && strings.HasPrefix(s.of(node.List[place-1]), "err ")
				removed[st] = removed[st] || s.isHostWork(st) || followsRemoved && strings.HasPrefix(s.of(st), "if err != nil")
			}
		case *ast.CompositeLit:
			for _, element := range node.Elts {
				option, isNamed := element.(*ast.KeyValueExpr)
				removed[element] = isNamed && node.Type != nil && managerOptions.MatchString(s.of(node.Type)) && hostOption.MatchString(s.of(option.Key))
			}
		}
		return true
	})
	return kept.String() + s.text[done:]
}

// withoutUnused mends the functions other than main, in which only the host's work may have used a variable.
func (s source) withoutUnused() source {
	for _, declaration := range s.Decls {
		function, isFunction := declaration.(*ast.FuncDecl)
		if !isFunction || function == s.main() || function.Body == nil {
			continue
		}
		mentions := map[string]int{}
		ast.Inspect(function, func(node ast.Node) bool {
			if name, isName := node.(*ast.Ident); isName {
				mentions[name.Name]++
			}
			return true
		})
		for _, st := range function.Body.List {
			if names := declaredBy(st); len(names) == 1 && mentions[names[0]] == 1 {
				return parse("", s.text[:s.offset(st.Pos())]+s.text[s.offset(st.End()):]).withoutUnused()
			}
		}
	}
	return s
}
