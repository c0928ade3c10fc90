"""Dates in their usual spellings, with or without a time."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DAY, _YEAR = r"\d\d?(st|nd|rd|th|\.)?", r"(1[6-9]|2[01])\d\d"
# With points, a short year needs its zeros, or version 1.2.10 would be a date.
_YEAR_LAST = rf"\d\d?[/.-] ?\d\d?[/.-] ?{_YEAR}|\d\d?/\d\d?/\d\d|\d\d[.-]\d\d[.-]\d\d"
_SPELLINGS = (
    rf"{_YEAR}[/.-]\d\d?[/.-]\d\d?|{_YEAR}-(0\d|1[0-2])|{_YEAR_LAST}"
    rf"|{_DAY}[ /-]?{_MONTH}[ ,/-]*({_YEAR}|\d\d)|{_MONTH}[ -]({_DAY},? )?{_YEAR}"
)
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?( ?(z|utc|gmt|[+-]\d\d(:?\d\d)?))?"
DATE = rf"(?i)^((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({_SPELLINGS})((t|,? ){_TIME})?$"


def _year_last(values: pd.Series) -> pd.Series:
    return values.str.match(f"(?:{_YEAR_LAST})")


def orders_shown(values: pd.Series) -> set[str] | None:
    """Which of day_first and month_first these dates prove, or None if it makes no difference."""
    values = values[_year_last(values)]
    first, second = (
        values.str.replace(pattern, r"\1", regex=True).astype(int)
        for pattern in (r"^(\d+).*", r"^\d+\D+(\d+).*")
    )
    if (first == second).all():
        return None
    shown = {"day_first": (first > 12).any(), "month_first": (second > 12).any()}
    # Nobody puts the month first between points.
    usual = {"day_first"} if values.str.match(r"\d+\.").all() else set()
    return {order for order in shown if shown[order]} or usual


def _parse(values: pd.Series, day_first: bool) -> pd.Series:
    """One format for all is fast. Whatever does not fit it is read value by value."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        usual = guess_datetime_format(values.iloc[0], dayfirst=day_first) or "ISO8601"
        dates = pd.to_datetime(values, format=usual, errors="coerce", utc=True).dt.as_unit("us")
        others = pd.to_datetime(
            values[dates.isna()], format="mixed", dayfirst=day_first, errors="coerce", utc=True
        )
    return dates.fillna(others.dt.as_unit("us")).dt.tz_localize(None)


def read_dates(values: pd.Series, order: str) -> np.ndarray:
    """NaT for what is no date, or has its day and month in the other order."""
    dates = np.full(len(values), np.datetime64("NaT", "us"))
    spelt, year_last = values.str.match(DATE), _year_last(values)
    month = r"^\d+\D+(\d+).*" if order == "day_first" else r"^(\d+).*"
    fits = pd.to_numeric(values.where(year_last).str.replace(month, r"\1", regex=True)) <= 12
    for chosen, day_first in ((spelt & ~year_last, False), (spelt & fits, order == "day_first")):
        if chosen.any():
            dates[chosen] = _parse(values[chosen], day_first)
    return dates
