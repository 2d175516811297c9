"""Each lit test as one pytest item, run by lit's own engine without starting lit once a file."""

import pytest
from lit.discovery import find_tests_for_inputs
from lit.LitConfig import LitConfig
from lit.Test import UNSUPPORTED


def is_lit_test(path):
    return path.suffix in (".sure", ".mlir") and "Inputs" not in path.parts


class LitFile(pytest.File):
    def collect(self):
        yield LitItem.from_parent(self, name="lit")


class LitItem(pytest.Item):
    def runtest(self):
        settings = LitConfig(
            progname="lit",
            path=[],
            diagnostic_level="warning",
            useValgrind=False,
            valgrindLeakCheck=False,
            valgrindArgs=[],
            noExecute=False,
            debug=False,
            isWindows=False,
            order="lexical",
            params={},
        )
        (test,) = find_tests_for_inputs(settings, [str(self.path)])
        test.setResult(test.config.test_format.execute(test, settings))
        if test.result.code is UNSUPPORTED:
            pytest.skip(test.result.output)
        if test.result.code.isFailure:
            pytest.fail(test.result.output or test.result.code.name, pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.nodeid
