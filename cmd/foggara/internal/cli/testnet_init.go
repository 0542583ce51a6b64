package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/deploy"
	"github.com/foggara/foggara/testnet"
)

func newTestnetInitCommand(a *app) *cobra.Command {
	var (
		dir                 string
		layout              testnet.Layout
		compose, kubernetes bool
	)
	cmd := &cobra.Command{
		Use:   "init --dir DIR",
		Short: "Write the homes of a testnet, for one machine or many",
		Long: `Writes a home for each node, ready for "foggara run --home". A validator's
home has its key file and a signed binding. Nothing is overwritten.

The nodes get free loopback ports, unless --hosts names their machines. They
are dealt out to the hosts in turn, validators first, from port 4747 up.`,
		Example: `  foggara testnet init --dir net
  foggara testnet init --dir net --validators 3 --followers 0 --hosts a.example.org,b.example.org,192.0.2.7:5000
  foggara testnet init --dir net --compose --kubernetes`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var files []string
			if compose {
				files = deploy.Compose
			}
			if kubernetes {
				files = slices.Concat(files, deploy.Kubernetes)
			}
			switch {
			case dir == "":
				return errors.New("--dir is missing: name a directory for the homes")
			case cmd.Flags().Changed("hosts") && len(layout.Hosts) == 0:
				return errors.New("--hosts is empty: name the machines, or leave the flag out")
			case files != nil && layout.Hosts != nil:
				return errors.New("containers find each other by the nodes' names: leave out --hosts")
			case files != nil:
				files, layout.Hosts = slices.Concat(files, deploy.Image), namesOf(layout)
			}
			return a.initTestnet(dir, layout, files)
		},
	}
	addDirFlag(cmd, &dir, "the `DIR` for the homes")
	addSizeFlags(cmd, &layout.Validators, &layout.Followers, &layout.Sentries)
	cmd.Flags().StringSliceVar(&layout.Hosts, "hosts", nil, "IP addresses or DNS names, each `HOST` or HOST:PORT, separated by commas")
	cmd.Flags().BoolVar(&compose, "compose", false, "also write compose.yaml and a Dockerfile")
	cmd.Flags().BoolVar(&kubernetes, "kubernetes", false, "also write manifests for Kubernetes and Podman, and a Dockerfile")
	return cmd
}

func namesOf(layout testnet.Layout) []string {
	names := testnet.Names(layout.Validators, layout.Followers)
	for _, validator := range testnet.Names(layout.Validators, 0) {
		names = append(names, testnet.SentryNames(validator, layout.Sentries)...)
	}
	return names
}

func (a *app) initTestnet(dir string, layout testnet.Layout, files []string) error {
	paths := []string{}
	for _, file := range files {
		path := filepath.Join(dir, file)
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s already exists: name another --dir", path)
		}
		paths = append(paths, path)
	}
	homes, err := testnet.Init(dir, layout)
	if err != nil {
		return err
	}
	if err := deploy.Write(dir, namesOf(layout), files); err != nil {
		return err
	}

	var nodes []testnetNode
	rows := [][]string{row("NODE", "HOME", "ADDRESS")}
	for _, h := range homes {
		n := testnetNode{Name: h.Name, Home: h.Dir, PeerID: h.ID.String()}
		for _, addr := range h.Addrs {
			n.Addrs = append(n.Addrs, addr.String())
		}
		if !h.Key.IsZero() {
			n.Validator = h.Key.String()
		}
		nodes, rows = append(nodes, n), append(rows, row(h.Name, h.Dir, h.Addrs[0]))
	}
	if err := a.print(map[string]any{"dir": dir, "nodes": nodes, "files": paths}, rows...); err != nil || a.json {
		return err
	}
	switch {
	case files != nil:
		a.notef("Build the image from a Foggara checkout: docker build -t foggara:testnet -f %s .", shellWord(filepath.Join(dir, "Dockerfile")))
		a.notef("Then follow the first lines of %s", paths[0])
	case layout.Hosts != nil:
		a.notef("Copy each home to its host, open its port for UDP and TCP, and start it there: foggara run --home HOME")
	default:
		a.notef("Start one node: %s run --home %s", selfCommand(), shellWord(homes[0].Dir))
		a.notef("Start them all: %s testnet --dir %s", selfCommand(), shellWord(dir))
	}
	return nil
}

// newTestnetEntrypointCommand is run, after a container's home has been filled.
func newTestnetEntrypointCommand(a *app) *cobra.Command {
	cmd := newRunCommand(a)
	cmd.Use, cmd.Hidden = "entrypoint", true
	cmd.PreRunE = func(*cobra.Command, []string) error {
		home, err := a.home()
		if err != nil {
			return err
		}
		return deploy.Enter(home, cmp.Or(os.Getenv("FOGGARA_FILES"), "/etc/foggara"))
	}
	return cmd
}
