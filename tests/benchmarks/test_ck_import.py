from support import suites


def test_the_whole_log_is_read():
    figures = suites.result("ck_import", "--problems", 1)
    assert (figures["first"]["rows_added"], figures["again"]["rows_added"]) == (4608, 0)
