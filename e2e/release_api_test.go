package e2e

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
)

const modulePath = "github.com/foggara/foggara"

// publicPackages loads what other modules can import from the checkout in dir.
func publicPackages(t *testing.T, dir string) *apidiff.Module {
	all, err := output(dir, "go", "list", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	require.NoError(t, err)
	var public []string
	for _, path := range strings.Fields(all) {
		if !strings.Contains(path+"/", "/internal/") && !strings.HasPrefix(path, modulePath+"/e2e") {
			public = append(public, path)
		}
	}
	compiled, err := output(dir, "go", append([]string{"list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, public...)...)
	require.NoError(t, err)
	files := map[string]string{}
	for line := range strings.Lines(compiled) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		files[path] = file
	}
	load := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	module := &apidiff.Module{Path: modulePath}
	for _, path := range public {
		pkg, err := load.Import(path)
		require.NoError(t, err)
		module.Packages = append(module.Packages, pkg)
	}
	return module
}

// fieldTags lists the tags of public structs. They hold the control API's field
// numbers and JSON names, and apidiff does not compare them.
func fieldTags(module *apidiff.Module) surface {
	tags := surface{}
	for _, pkg := range module.Packages {
		for _, name := range pkg.Scope().Names() {
			object := pkg.Scope().Lookup(name)
			fields, ok := object.Type().Underlying().(*types.Struct)
			for i := 0; ok && object.Exported() && i < fields.NumFields(); i++ {
				if fields.Field(i).Exported() && fields.Tag(i) != "" {
					tags.add(pkg.Name()+"."+name+"."+fields.Field(i).Name(), fields.Tag(i))
				}
			}
		}
	}
	return tags
}

func TestReleasedGoAPIIsKept(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *release) {
		released, current := publicPackages(t, r.dir), publicPackages(t, "..")
		for _, change := range apidiff.ModuleChanges(released, current).Changes {
			assert.True(t, change.Compatible, change.Message)
		}
		fieldTags(current).mustKeep(t, fieldTags(released))
	})
}
