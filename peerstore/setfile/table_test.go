package setfile_test

import (
	"testing"
)

func TestColumnsAreReadInAnyOrderWithAnySeparator(t *testing.T) {
	c := newTemplates(t)
	for template, want := range map[string]string{
		"name,pubkey,power\none,$a,5\n\"two, #2\",$s,3\n,,\n":                  "a/one/5 s/two, #2/3",
		"sep=;\nVoting Power;Moniker;Key\n5;one, too;$hexa\n3;Node #2;$aminob": "a/one, too/5 b/Node #2/3",
		"rank\tkey\tstake %\tstake\n1\t$keya\t62.5\t5\n2\t$keyb\t37.5\t3":      "a//5 b//3",
		"\"$a\", \"5\", \"one\"\n\"$b\", \"3\", \"2\"":                         "a/one/5 b/2/3",
		"pubkey\n$a\n$b": "a//0 b//0",
		"one $hexa # first\n$hexb  the second\n$hexs": "a/one/0 b/the second/0 s//0",
		"one $hexa 5\ntwo $hexb 3":                    "a/one/5 b/two/3",
		"name key power\none $hexa 5":                 "a/one/5",
		"name,key\none,\"{\"\"@type\"\":\"\"/cosmos.crypto.ed25519.PubKey\"\",\"\"key\"\":\"\"$a\"\"}\"": "a/one/0",
	} {
		c.reads(t, template, want)
	}
}

func TestNoRowIsDroppedOrGuessed(t *testing.T) {
	c := newTemplates(t)
	for template, cause := range map[string]string{
		"name,key\none,$a\ntwo,\n":     "line 3",
		"one,$hexa0,5\ntwo,$hexb,3":    "line 1",
		"one,,5\ntwo,$hexb,3":          "line 1",
		"one\ntwo $hexb":               "line 1",
		"name,key\none,$a\n$b,$s":      "line 3: want one key",
		"name,key,power\none,$a,1,000": "line 2 does not have the columns",
		"name,key,power\none,$a,1.000": "line 2: its power",
		"name,key,power\none,$a,-1":    "line 2: its power",
		"one,$a,5\ntwo,$b":             "line 2 has no power",
		"1,$a,5\n2,$b,3":               "name them in a first row",
		"val0: $hexa\nval1: $hexb":     `"val0" is no scheme`,
	} {
		c.refuses(t, template, cause)
	}
}
