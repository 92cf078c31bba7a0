"""A classifier's confusion matrix."""

from collections import defaultdict

from msgspec import Struct


class Cell(Struct, frozen=True):
    actual: int
    predicted: int
    samples: int


class Class(Struct):
    number: int
    label: str
    answers: dict[int, int]  # For each class, how many of this class's samples were given that answer.
    predicted: int = 0  # How many samples of any class were given this answer.

    @property
    def samples(self) -> int:
        return sum(self.answers.values())

    @property
    def right(self) -> int:
        return self.answers.get(self.number, 0)


class Confusion(Struct, frozen=True):
    labels: list[str]
    cells: list[Cell]  # Only the cells that are not zero.

    def label(self, number: int) -> str:
        return self.labels[number] if number < len(self.labels) else f"class {number}"

    def classes(self) -> list[Class]:
        """Return the classes that occur, as a sample's true class or as an answer."""
        answers: defaultdict[int, dict[int, int]] = defaultdict(dict)
        predicted: defaultdict[int, int] = defaultdict(int)
        for cell in self.cells:
            answers[cell.actual][cell.predicted] = cell.samples
            predicted[cell.predicted] += cell.samples
        return [
            Class(each, self.label(each), answers[each], predicted[each]) for each in sorted({*answers, *predicted})
        ]

    def mistakes(self) -> list[Cell]:
        """Return the cells off the diagonal, the commonest first."""
        return sorted((cell for cell in self.cells if cell.actual != cell.predicted), key=lambda cell: -cell.samples)
