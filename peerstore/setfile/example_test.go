package setfile_test

import (
	"fmt"
	"log"

	"github.com/foggara/foggara/peerstore/setfile"
)

func ExampleParse() {
	set, err := setfile.Parse([]byte(`
		# epoch 7
		ed25519:d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a
		PUAXw+hDiVqStwqnTRt+vJyYLM8uxJaMwM1V8Sr0Zgw=  # base64
	`), "")
	if err != nil {
		log.Fatal(err)
	}
	for _, v := range set {
		fmt.Println(v.Key.Short())
	}
	// Output:
	// ed25519:d75a9801..511a
	// ed25519:3d4017c3..660c
}
