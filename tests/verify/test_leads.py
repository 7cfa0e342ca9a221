from itertools import product

from loopwright.verify.order import leads


def test_it_finds_what_trying_all_pairs_does():
    places = list(product([(0,), (1,), (1, 0)], repeat=2))
    lists = [list(each) for count in (1, 2, 3) for each in product(places, repeat=count)]
    for firsts, seconds in product(lists[:20], lists):
        expected = {(a < b, c < d) for a, c in firsts for b, d in seconds}
        assert leads(firsts, seconds) == expected
