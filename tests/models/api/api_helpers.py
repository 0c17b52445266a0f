import os

from pytest_llmeval.errors import LLMEvalError

KEY = "sk-test/0123456789abcdefghij"


class DirectBackend:
    """Stands where the host does, with no cache and no retries."""

    def __init__(self):
        self.calls = []
        self.warnings = []
        self.warn = self.warnings.append
        self._loaded = {}

    def attempt(self, calls):
        self.calls += calls
        return [self._result(call) for call in calls]

    def _result(self, call):
        try:
            if call.service not in self._loaded:
                self._loaded[call.service] = call.service.load(os.environ)
            return self._loaded[call.service](call.payload)
        except LLMEvalError as error:
            return error
