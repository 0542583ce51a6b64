package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/spf13/cobra"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/keyfile"
	"github.com/foggara/foggara/peerstore/setfile"
)

type initFlags struct {
	weights bool
	set     *setfile.File // what --validators holds

	network, networkFile, validators, nodeKey, scheme string
	listen, announce, bootstrap, secrets              []string
	acceptMissing                                     bool
}

func newInitCommand(a *app) *cobra.Command {
	var f initFlags
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create a node's home directory",
		Long: `Create the home directory, with a node key, config.toml and, given a network,
network.toml. It adds what is missing and never overwrites: an option that
contradicts an existing file is an error.

Without --listen the node listens on all interfaces, on port 4747 if that is
free and on another if not. The port is saved in config.toml.`,
		Example: `  foggara init --network demo --validators genesis.json
  foggara init --network-file network.toml --listen /ip4/0.0.0.0/udp/4747/quic-v1
  foggara init --node-key node_key.json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := a.home()
			if err != nil {
				return err
			}
			// Every input is read before anything is written.
			if err := f.loadSet(cmd.Context(), a); err != nil {
				return err
			}
			opts, err := f.options()
			if err != nil {
				return err
			}
			home, err := node.InitHome(dir, opts)
			if err != nil {
				return err
			}
			a.noteForeignAddrs(opts.Listen)
			return a.printIdentity(home, row("Home", dir))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.network, "network", "", "the `NAME` of the network (default: the chain ID in --validators)")
	flags.StringVar(&f.networkFile, "network-file", "", "take the network from this network.toml `FILE`")
	flags.StringVar(&f.validators, "validators", "", "take the validator set from `FILE`, of any kind that foggara validators set reads")
	flags.BoolVar(&f.weights, "weights", false, "write the voting power in --validators to network.toml, which nodes that know no weights then refuse")
	flags.StringVar(&f.nodeKey, "node-key", "", "take the node key from `FILE` (default: a new key)")
	flags.StringVar(&f.scheme, "scheme", "", "the `SCHEME` of bare keys in --validators and --node-key")
	flags.StringArrayVar(&f.listen, "listen", nil, "a `MULTIADDR` to listen on; repeat it for several")
	flags.StringArrayVar(&f.announce, "announce", nil, "a `MULTIADDR` at which others reach this node, as behind NAT; repeat it for several")
	flags.StringArrayVar(&f.bootstrap, "bootstrap", nil, "the `MULTIADDR` of a member, added to network.toml; repeat it for several")
	flags.BoolVar(&f.acceptMissing, "accept-missing", false, "let the node go on without the files that its home has lost")
	secretFileFlag(cmd, &f.secrets)
	return cmd
}

func (f *initFlags) options() (opts node.InitOptions, err error) {
	if opts.Listen, err = parseAddrs("--listen", f.listen, parseListenAddr); err != nil {
		return opts, err
	}
	if opts.Announce, err = parseAddrs("--announce", f.announce, parseMultiaddr); err != nil {
		return opts, err
	}
	if opts.Network, err = f.loadNetwork(); err != nil {
		return opts, err
	}
	opts.AcceptMissing = f.acceptMissing
	if opts.Secrets, err = loadSecrets(f.secrets); err != nil {
		return opts, err
	}
	opts.NodeKey, err = f.loadNodeKey()
	return opts, err
}

func (f *initFlags) loadNetwork() (network *node.Network, err error) {
	bootstrap, err := parseAddrs("--bootstrap", f.bootstrap, node.ParsePeerAddr)
	if err != nil {
		return nil, err
	}
	switch {
	case f.networkFile != "":
		if network, err = node.LoadNetwork(f.networkFile); err != nil {
			return nil, err
		}
		if f.network != "" && f.network != network.Name {
			return nil, fmt.Errorf("--network is %q, but %s describes %q: give only one of them", f.network, f.networkFile, network.Name)
		}
	case f.network != "" || f.set.Network != "":
		network = &node.Network{Name: cmp.Or(f.network, f.set.Network)}
	case f.validators != "" || len(bootstrap) > 0:
		return nil, errors.New("--validators and --bootstrap describe a network: add --network NAME, or take a member's network with foggara run --join")
	default:
		return nil, nil
	}
	for _, addr := range bootstrap {
		if !slices.ContainsFunc(network.Bootstrap, addr.Equal) {
			network.Bootstrap = append(network.Bootstrap, addr)
		}
	}
	if f.validators != "" {
		network.Validators = f.set.Validators
	}
	return network, nil
}

// loadSet leaves out the weights unless they are asked for, so that the same
// command gives the same network.toml on every release.
func (f *initFlags) loadSet(ctx context.Context, a *app) (err error) {
	if f.set = new(setfile.File); f.validators != "" {
		if f.set, err = a.loadSet(ctx, f.validators, f.scheme); err != nil {
			if f.network == "" && f.networkFile == "" {
				err = fmt.Errorf("%w (unless the file gives a chain ID, add --network NAME too)", err)
			}
			return err
		}
	}
	set := f.set.Validators
	switch weighted := slices.ContainsFunc(set, func(v peerstore.Validator) bool { return v.Weight != 0 }); {
	case f.weights && !weighted:
		return errors.New("--weights needs --validators with a file that gives voting power")
	case f.weights || !weighted:
		return nil
	}
	if slices.ContainsFunc(set, func(v peerstore.Validator) bool { return v.Weight != set[0].Weight }) {
		a.notef("The voting power is left out of network.toml: init --weights writes it there, and foggara validators set gives it to a running node.")
	}
	for i := range set {
		set[i].Weight = 0
	}
	return nil
}

func (f *initFlags) loadNodeKey() (crypto.PrivKey, error) {
	if f.nodeKey == "" {
		return nil, nil
	}
	// A file that shows its own scheme need not share that of the validators.
	key, err := keyfile.LoadNodeKey(f.nodeKey)
	if !errors.Is(err, keyfile.ErrNeedScheme) || f.scheme == "" {
		return key, err
	}
	file, err := keyfile.Load(f.nodeKey, f.scheme)
	if err != nil {
		return nil, err
	}
	return file.NodeKey()
}

func newIDCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "id",
		Short:   "Print the node's peer ID and validator key",
		Long:    "Print the node's peer ID, and the validator key that it claims. It needs no daemon.",
		Example: "  foggara id --json",
		RunE: func(*cobra.Command, []string) error {
			dir, err := a.home()
			if err != nil {
				return err
			}
			home, err := node.OpenHome(dir)
			if err != nil {
				return err
			}
			return a.printIdentity(home)
		},
	}
}

func (a *app) printIdentity(home *node.Home, more ...[]string) error {
	key, err := home.Validator()
	if err != nil {
		return err
	}
	out := struct {
		PeerID    string `json:"peerId"`
		Validator string `json:"validator"`
	}{PeerID: home.ID().String()}
	if !key.IsZero() {
		out.Validator = key.String()
	}
	rows := [][]string{row("Peer ID", out.PeerID), row("Validator", cmp.Or(out.Validator, "none"))}
	return a.print(out, append(rows, more...)...)
}
