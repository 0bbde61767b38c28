// The work of `oarlock init` and `oarlock build` that needs Go's own parser. It runs in the project's folder.
//
//	entrypoint MAIN SDK  prints a module's entry point, made from a native manager's main file
//	survey SDK           prints, as JSON, what a build must know of the project's packages
//
// SDK is the import path of the project's copy of the SDK.
package main

import (
	"log"
	"os"
	"os/exec"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// goList sees the packages as the module's build does.
func goList(arguments ...string) []byte {
	command := exec.Command("go", append([]string{"list", "-e"}, arguments...)...)
	command.Env, command.Stderr = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm"), os.Stderr
	return must(command.Output())
}

func main() {
	log.SetFlags(0)
	if os.Args[1] == "entrypoint" {
		must(os.Stdout.Write(entryPoint(os.Args[2], os.Args[3])))
	} else {
		must(os.Stdout.Write(survey(os.Args[2])))
	}
}
