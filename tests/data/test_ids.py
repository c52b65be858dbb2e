from bayesrec.data.ids import Ids


def test_an_accent_is_the_same_however_it_was_typed():
    joined, apart = "Jos\u00e9", "Jose\u0301"
    ids, codes = Ids.encode([apart, "Josh", joined])
    assert ids.labels[codes].tolist() == [apart, "Josh", apart]
    for spelling in (joined, apart):
        for known in (Ids.encode([spelling, "Ann"])[0], Ids.encode(["Ann"])[0].extended([spelling])):
            assert known.codes([joined, apart]).tolist() == [1, 1]
            assert len(known.extended([joined, apart])) == 2


def test_saved_ids_that_differ_only_in_how_an_accent_was_typed_stay_apart():
    texts = ["Jos\u00e9", "Jose\u0301"]
    assert Ids.from_arrays({"text": texts, "kind": [0, 0]}).codes(texts).tolist() == [0, 1]
