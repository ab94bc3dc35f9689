"""What each upstream and model did lately with a constraint. Each replica finds that out for itself."""

from cachetools import TTLCache

from proxy.core.loop.ladder import Lesson, Lessons
from proxy.core.loop.steps import Constraint

REMEMBERED_FOR = 1800  # seconds
MAX_MODELS = 256


class ConstraintLessons:
    def __init__(self) -> None:
        self._by_model: TTLCache[tuple[str, str], Lessons] = TTLCache(MAX_MODELS, REMEMBERED_FOR)
        self.any = False  # spares most requests the lookup

    def of(self, upstream: str, model: str) -> Lessons:
        return self._by_model.get((upstream, model), {})

    def learn(self, upstream: str, model: str, constraint: Constraint, lesson: Lesson) -> None:
        known = self.of(upstream, model)
        # A way that has worked is not given up for one schema that the server can't compile.
        proven = known.get((constraint.way, "")) is Lesson.OBEYED and lesson is Lesson.REFUSED
        about = constraint.way, constraint.tools[0] if proven else ""
        if known.get(about) is not lesson and len(known) < MAX_MODELS:
            self.any = True
            self._by_model[upstream, model] = {**known, about: lesson}
