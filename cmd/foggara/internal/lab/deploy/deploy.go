// Package deploy writes the files that run a testnet's homes in containers.
//
// A container gets its node key as a secret, and the home's other small files
// as configuration. Validator keys stay behind. Each node is reached by its
// name, so the homes must have been written with the names as their hosts.
package deploy

import (
	"bytes"
	"embed"
	"encoding/base64"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"text/template"

	"github.com/foggara/foggara/internal/atomicfile"
)

// The files that each engine needs, relative to the testnet's directory.
var (
	Compose    = []string{"compose.yaml"}
	Kubernetes = []string{"kubernetes/nodes.yaml", "kubernetes/secrets.yaml", "podman.yaml"}
	Image      = []string{"Dockerfile", "Dockerfile.dockerignore"}
)

const secretFile, bindingFile = "node.key", "binding.json"

var publicFiles = []string{"config.toml", "network.toml", bindingFile}

//go:embed templates
var templates embed.FS

type node struct {
	Name  string
	Key   string            // base64
	Files map[string]string // base64, by name
}

// Write adds the files to dir, which has a home for each name. It never overwrites.
func Write(dir string, names, files []string) error {
	nodes := make([]node, len(names))
	for i, name := range names {
		var err error
		if nodes[i], err = readHome(dir, name); err != nil {
			return err
		}
	}
	for _, file := range files {
		t, err := template.ParseFS(templates, "templates/"+filepath.Base(file)+".tmpl", "templates/pod.tmpl")
		if err != nil {
			return err
		}
		var content bytes.Buffer
		if err := t.Execute(&content, nodes); err != nil {
			return err
		}
		path := filepath.Join(dir, file)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := atomicfile.Create(path, content.Bytes(), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func readHome(dir, name string) (node, error) {
	key, err := os.ReadFile(filepath.Join(dir, name, secretFile))
	if err != nil {
		return node{}, err
	}
	n := node{Name: name, Key: base64.StdEncoding.EncodeToString(key), Files: map[string]string{}}
	for _, file := range publicFiles {
		data, err := os.ReadFile(filepath.Join(dir, name, file))
		if errors.Is(err, fs.ErrNotExist) {
			continue // a follower has no binding
		} else if err != nil {
			return node{}, err
		}
		n.Files[file] = base64.StdEncoding.EncodeToString(data)
	}
	return n, nil
}
