package keyfile_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/keyfile"
)

func Example() {
	dir, err := os.MkdirTemp("", "keys")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "validator.pem")

	key, err := peerstore.GenerateKey(peerstore.Secp256k1)
	if err != nil {
		log.Fatal(err)
	}
	if err := keyfile.Save(path, key); err != nil {
		log.Fatal(err)
	}

	file, err := keyfile.Load(path, "")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(file.Key.Scheme(), file.Key == key.Key(), file.Format)
	// Output: secp256k1 true PEM, PKCS#8
}
