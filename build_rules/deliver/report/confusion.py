"""A classifier's confusion matrix."""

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
        return self.labels[number] if 0 <= number < len(self.labels) else f"class {number}"

    def classes(self) -> list[Class]:
        """Return the classes that occur, as a sample's true class or as an answer."""
        numbers = sorted({number for cell in self.cells for number in (cell.actual, cell.predicted)})
        classes = {number: Class(number, self.label(number), {}) for number in numbers}
        for cell in self.cells:
            classes[cell.actual].answers[cell.predicted] = cell.samples
            classes[cell.predicted].predicted += cell.samples
        return list(classes.values())

    def mistakes(self) -> list[Cell]:
        """Return the cells off the diagonal, the commonest first."""
        return sorted((cell for cell in self.cells if cell.actual != cell.predicted), key=lambda cell: -cell.samples)
