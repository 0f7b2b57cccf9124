"""Money in the user's currency. Records and JSON hold US dollars, which are converted where they are shown or typed."""

import math
from datetime import UTC, date, datetime
from pathlib import Path

from pydantic import Field, ValidationError

from mlhw.errors import InputError, StoreError
from mlhw.paths import home, write_atomically
from mlhw.spec import Record, explain
from mlhw.units import MISSING, figure

MIN_RATE, MAX_RATE = 0.001, 10_000_000


class Currency(Record):
    """A currency, at the rate that the user gave on some day."""

    code: str = Field(pattern="^[A-Z]{3}$")
    symbol: str = Field(min_length=1, max_length=5)
    rate: float = Field(ge=MIN_RATE, le=MAX_RATE)  # its units for one US dollar
    as_of: str = ""

    def from_usd(self, usd: float) -> float:
        """The amount in this currency. The rounding gives back what was typed, where that is where `usd` came from."""
        return float(f"{usd * self.rate:.12g}")

    def to_usd(self, amount: float) -> float:
        return amount / self.rate

    @property
    def prefix(self) -> str:
        """What goes before a number: "€", or "CHF" and a space."""
        return f"{self.symbol}\u00a0" if self.symbol[-1].isalpha() else self.symbol


US_DOLLAR = Currency(code="USD", symbol="$", rate=1)


def currency() -> Currency:
    """The currency that the user has set."""
    try:
        return Currency.model_validate_json(_path().read_bytes())
    except FileNotFoundError:
        return US_DOLLAR
    except ValidationError as error:
        raise InputError(
            f"Your currency in {_path()} cannot be read: {explain(error, Currency)} Set it again, on the Prices page "
            "or with `mlhw currency CODE RATE`."
        ) from None
    except OSError as error:
        raise StoreError(f"Cannot read {_path()}: {error.strerror}. Check MLHW_HOME.") from error


def set_currency(code: str, rate: float | None) -> Currency:
    """Count in this currency from now on. `rate` is how much of it one US dollar buys."""
    from babel import numbers

    code = code.strip().upper()
    if not numbers.is_currency(code):
        raise InputError(f"{code[:20]!r} is not a currency's code. Give its three letters, such as EUR, MXN or USD.")
    if code == US_DOLLAR.code and rate not in (None, 1):
        raise InputError("A US dollar is worth 1 USD. Leave the rate out, or name another currency.")
    if code != US_DOLLAR.code and rate is None:
        raise InputError(f"{code} needs a rate: how many {code} one US dollar buys today.")
    symbol = numbers.get_currency_symbol(code, "en")
    chosen = Currency.parse(
        {"code": code, "symbol": symbol, "rate": 1 if rate is None else rate, "as_of": f"{today()}"}
    )
    try:
        write_atomically(_path(), chosen.model_dump_json(indent=2))
    except OSError as error:
        raise StoreError(f"Cannot save the currency to {_path()}: {error.strerror}. Check MLHW_HOME.") from error
    return chosen


def today() -> date:
    return datetime.now(UTC).astimezone().date()


def price(usd: float | None) -> str:
    """An amount as people write it: "$0.27", "€1,234" or "under $0.01"."""
    if usd is None or not math.isfinite(usd):
        return MISSING
    own = currency()
    amount = own.from_usd(abs(usd))
    if usd > 0 and amount < 0.005:
        return f"under {own.prefix}0.01"
    sign = "-" if usd < 0 and amount >= 0.005 else ""
    return f"{sign}{own.prefix}{amount:,.0f}" if amount >= 100 else f"{sign}{own.prefix}{amount:.2f}"


def whole_price(usd: float | None, own: Currency | None = None) -> str:
    """The price of a card or a part, without cents. It is in the user's currency unless another is given."""
    own = own or currency()
    return "unknown" if usd is None else f"{own.prefix}{own.from_usd(usd):,.0f}"


def rough_price(usd: float) -> str:
    """An amount to two significant digits: "$490,000" or "$0.0042"."""
    own = currency()
    return f"{own.prefix}{figure(own.from_usd(usd), 2)}"


def about_price(usd: float) -> str:
    """An estimated cost, to follow a verb: "about $0.27", "about $490,000" or "under $0.01"."""
    own = currency()
    amount = own.from_usd(usd)
    if amount < 0.005:
        return f"under {own.prefix}0.01"
    return f"about {rough_price(usd) if amount >= 100 else price(usd)}"


def small_price(usd: float) -> str:
    """The cost of a short run, whose fractions of a cent tell it from another's."""
    own = currency()
    amount = own.from_usd(usd)
    if amount < 1e-4:
        return f"< {own.prefix}0.0001"
    return rough_price(usd) if amount < 0.1 else price(usd)


def _path() -> Path:
    return home() / "currency.json"
