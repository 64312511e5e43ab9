"""A Qt panel of captioned values."""

from collections.abc import Callable, Mapping

from PyQt5 import QtCore, QtWidgets

from ...errors import InputError

_REFRESH_MS = 250
# In characters: they fit the description of a waveform, and the accuracy in both states.
_PREFERRED_WIDTH, _MIN_VALUE_WIDTH = 75, 30
_MISSING_TEXT = "–"
_Policy = QtWidgets.QSizePolicy.Policy


def _create_plain_label(text: str) -> QtWidgets.QLabel:
    label = QtWidgets.QLabel()
    label.setTextFormat(QtCore.Qt.TextFormat.PlainText)  # class names and tags come from users
    label.setText(text)
    return label


class Panel(QtWidgets.QGroupBox):
    """Shows the texts of `get_rows` by their captions. A row appears once its caption does.

    A timer polls `get_rows` in the GUI thread, so no block's thread ever touches a widget.
    """

    def __init__(self, title: str, get_rows: Callable[[], Mapping[str, str | None]]) -> None:
        if not isinstance(QtWidgets.QApplication.instance(), QtWidgets.QApplication):
            raise InputError("a display needs a QApplication; create that first")  # Qt would abort
        super().__init__(str(title).replace("&", "&&"))  # a single one marks a shortcut
        self.value_labels: dict[str, QtWidgets.QLabel] = {}
        self._get_rows, self._form = get_rows, QtWidgets.QFormLayout(self)
        self._form.setVerticalSpacing(2)
        self._form.setFieldGrowthPolicy(self._form.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self.setSizePolicy(_Policy.Preferred, _Policy.Fixed)  # plots get the remaining height
        self.refresh_rows()
        timer = QtCore.QTimer(self)
        timer.timeout.connect(self.refresh_rows)
        timer.start(_REFRESH_MS)

    def sizeHint(self) -> QtCore.QSize:
        """The width does not depend on the texts, so that they never resize the window."""
        width = _PREFERRED_WIDTH * self.fontMetrics().averageCharWidth()
        return QtCore.QSize(width, super().sizeHint().height())

    def refresh_rows(self) -> None:
        """Show the current texts. `None` is a value that is not known."""
        for caption, text in self._get_rows().items():
            if caption not in self.value_labels:
                self.value_labels[caption] = label = _create_plain_label("")
                label.setSizePolicy(_Policy.Ignored, _Policy.Fixed)
                label.setMinimumWidth(_MIN_VALUE_WIDTH * self.fontMetrics().averageCharWidth())
                self._form.addRow(_create_plain_label(f"{caption}:"), label)
            label, line = self.value_labels[caption], " ".join((text or _MISSING_TEXT).split())
            elide_mode = QtCore.Qt.TextElideMode.ElideRight
            label.setText(label.fontMetrics().elidedText(line, elide_mode, label.width()))
