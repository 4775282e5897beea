"""A generated banking app's click log, with labels that its clients' habits give away."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import clock
from stablevec.clock import DAY

DAYS, HOUR = 540, DAY // 24
STEPS = ("home", "list", "detail", "form", "review", "confirm", "receipt")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


@dataclass(frozen=True)
class Section:
    flows: tuple[str, ...]
    taste: tuple[float, ...] = (0, 0, 0)  # its pull on the employed, the engaged and the expert
    launched: int = 0  # the day it opens
    succeeds: str = ""  # the section whose visitors it takes over


SECTIONS = {
    "accounts": Section(("balance", "movements", "statements", "alerts"), (0, -0.4, -0.4)),
    "cards": Section(("limits", "pin", "block", "purchases"), (0.1, 0, -0.2)),
    "transfers": Section(("national", "international", "scheduled", "contacts"), (0.2, 0.2, 0)),
    "payroll": Section(("payslips", "advance", "tax"), (0.9, 0, 0)),
    "benefits": Section(("unemployment", "grants", "pension"), (-0.9, 0, 0)),
    "loan": Section(("simulate", "apply", "repay"), (0.3, 0.2, 0)),
    "mortgage": Section(("simulate", "valuation", "repay"), (0.6, 0, 0.2)),
    "funds": Section(("search", "buy", "sell", "portfolio"), (0.2, 0.3, 0.8)),
    "insurance": Section(("home", "car", "claims"), (0.2, 0.1, 0)),
    "profile": Section(("address", "security", "devices"), (0, -0.2, -0.3)),
    "salaryhub": Section(("earnings", "budget", "perks"), launched=290, succeeds="payroll"),
    "support": Section(("jobsearch", "aid", "relief"), launched=330, succeeds="benefits"),
    "trading": Section(("stocks", "orders", "watchlist"), launched=430, succeeds="funds"),
}
CAMPAIGNS = {"loan": "apply", "mortgage": "simulate", "insurance": "car", "cards": "limits"}
REDESIGNED = ("transfers", "payroll", "benefits", "mortgage", "support")


def generate(end: datetime, clients: int = 4000, seed: int = 0) -> tuple[pa.Table, pa.Table]:
    """The events of the `DAYS` before `end`, and each client's labels.

    A session walks through the steps of two flows. A promoted flow may start at the month's
    campaign page. Any may end at its FAQ page, whose name says nothing about the flow. Each client
    has a favourite flow in each section, and a usual time of day, which tends to be later if the
    client is employed.
    """
    rng = np.random.default_rng(seed)
    traits = rng.normal(size=(clients, 3))
    traits[:, 0] = np.where(traits[:, 0] > -0.3, 0.8, -0.8)
    tastes = np.array([section.taste for section in SECTIONS.values()])
    habits = traits @ tastes.T + rng.normal(0, 0.7, (clients, len(SECTIONS)))

    client = np.repeat(np.arange(clients), 3 + rng.poisson(18 * np.exp(0.4 * traits[:, 1])))
    start = rng.integers(0, DAYS, len(client)) * DAY + _times_of_day(rng, traits[:, 0], client)
    session = np.repeat(np.arange(len(client)), 2)  # of each walk
    section = _choose_sections(rng, habits[client[session]], start[session] // DAY)
    flows = [f"{name}:{flow}" for name, each in SECTIONS.items() for flow in each.flows]
    sizes = np.array([len(each.flows) for each in SECTIONS.values()])
    favourite = rng.integers(0, sizes, (clients, len(sizes)))[client[session], section]
    within = np.where(rng.random(len(section)) < 0.6, favourite, rng.integers(0, sizes[section]))
    flow = (np.cumsum(sizes) - sizes)[section] + within

    names = [f"{name}:{step}" for name in flows for step in STEPS]
    faq, campaign = len(names), len(names) + len(flows)
    names += [f"help:center:faq:{number}" for number in rng.permutation(len(flows)) + 10]
    first = end - timedelta(days=DAYS)
    days = (first + timedelta(days=day) for day in range(DAYS))
    months = [f"{MONTHS[day.month - 1]}-{day.year}" for day in days]
    names += [f"campaignclick-{name}-month-{month}" for name in SECTIONS for month in months]

    # A walk is a row of slots, of which some are kept: campaign, the steps in order, FAQ.
    slots = np.column_stack(
        [
            campaign + section * DAYS + start[session] // DAY,
            flow[:, None] * len(STEPS) + np.arange(len(STEPS)),
            faq + flow,
        ]
    )
    promoted = np.isin(flows, [f"{name}:{lead}" for name, lead in CAMPAIGNS.items()])[flow]
    reached = np.arange(len(STEPS)) <= rng.geometric(0.3, len(flow))[:, None]
    chances = np.column_stack([0.7 * promoted, 0.9 * reached, np.full(len(flow), 0.1)])
    walk, slot = np.nonzero(rng.random(slots.shape) < chances)
    seconds = (walk % 2 * slots.shape[1] + slot) * 40 + rng.integers(0, 40, len(walk))
    time = clock.micros(first) + start[session[walk]] + seconds * 1_000_000

    ids = pc.utf8_lpad(pa.array(np.arange(clients)).cast(pa.string()), 6, "0")
    events = {
        "client_id": ids.take(client[session[walk]]),
        "session_id": pa.array(session[walk]).cast(pa.string()),
        "page": pa.array(names).take(slots[walk, slot]),
        "timestamp": pa.array(time, pa.timestamp("us", "UTC")),
    }
    labels = {
        "client_id": ids,
        "employed": traits[:, 0] > 0,
        "engagement": np.digitize(traits[:, 1], [-0.5, 0.5]),
        "expertise": np.digitize(traits[:, 2], [-0.7, 0, 0.7]),
    }
    return pa.table(events).sort_by("timestamp"), pa.table(labels)


def redesign(events: pa.Table, when: datetime) -> tuple[pa.Table, dict[str, str]]:
    """From `when`, the pages of some sections have new names that say nothing about the old ones.

    Returns the events, and the old name of each new name that they have.
    """
    pages = events["page"]
    inside = pc.match_substring_regex(pages, f"^({'|'.join(REDESIGNED)}):")
    moved = pc.and_(inside, pc.greater_equal(events["timestamp"], when))
    old = pages.filter(moved).unique().sort()
    new = pa.array(f"screen/{n}" for n in np.random.default_rng(0).permutation(len(old)) + 100)
    renamed = pc.if_else(moved, new.take(pc.index_in(pages, old)), pages)
    events = events.set_column(events.column_names.index("page"), "page", renamed)
    return events, dict(zip(new.to_pylist(), old.to_pylist(), strict=True))


def _times_of_day(rng: np.random.Generator, employed: np.ndarray, client: np.ndarray) -> np.ndarray:
    """When each session starts, in microseconds. Each ends before midnight."""
    usual = rng.normal(14 + 1.5 * employed, 2.5)
    return (rng.normal(usual[client], 4) % 23.75 * HOUR).astype(np.int64)


def _choose_sections(rng: np.random.Generator, habits: np.ndarray, day: np.ndarray) -> np.ndarray:
    """A section for each walk. A successor takes over most of its elder's visits in 60 days."""
    first = np.array([not section.succeeds for section in SECTIONS.values()])
    chosen = np.argmax(np.where(first, habits + rng.gumbel(size=habits.shape), -np.inf), axis=1)
    chosen[1::2] = np.where(rng.random(len(chosen) // 2) < 0.7, chosen[::2], chosen[1::2])
    for at, section in enumerate(SECTIONS.values()):
        if section.succeeds:
            moved = rng.random(len(day)) < 0.9 * np.clip((day - section.launched) / 60, 0, 1)
            chosen[moved & (chosen == list(SECTIONS).index(section.succeeds))] = at
    return chosen
