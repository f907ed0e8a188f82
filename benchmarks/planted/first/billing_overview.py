"""A Flask and SQLAlchemy billing API; planted: a property lazily loads each invoice's lines."""

import logging
import sys
import tempfile
import threading
from contextlib import contextmanager

import requests
from flask import Flask
from sqlalchemy import ForeignKey, create_engine, insert, select
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    mapped_column,
    relationship,
    selectinload,
    sessionmaker,
)
from werkzeug.serving import make_server

HEALTHY = "--healthy" in sys.argv
app = Flask(__name__)
Session = sessionmaker()


class Base(DeclarativeBase):
    pass


class InvoiceLine(Base):
    __tablename__ = "invoice_lines"
    id: Mapped[int] = mapped_column(primary_key=True)
    invoice_id: Mapped[int] = mapped_column(ForeignKey("invoices.id"), index=True)
    cents: Mapped[int]


class Invoice(Base):
    __tablename__ = "invoices"
    id: Mapped[int] = mapped_column(primary_key=True)
    month: Mapped[int]
    lines: Mapped[list[InvoiceLine]] = relationship()

    @property
    def amount_due(self):
        return sum(line.cents for line in self.lines)


@app.get("/months/<int:month>/invoices")
def monthly_invoices(month):
    query = select(Invoice).where(Invoice.month == month)
    if HEALTHY:
        query = query.options(selectinload(Invoice.lines))
    with Session() as session:
        return [{"id": invoice.id, "due": invoice.amount_due} for invoice in session.scalars(query)]


def seed(engine):
    Base.metadata.create_all(engine)
    with engine.begin() as connection:
        connection.execute(insert(Invoice), [{"id": n, "month": n % 12} for n in range(1800)])
        lines = [{"invoice_id": n // 2, "cents": 100 + n % 900} for n in range(3600)]
        connection.execute(insert(InvoiceLine), lines)


@contextmanager
def serving(app):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def main():
    with tempfile.TemporaryDirectory() as folder:
        engine = create_engine(f"sqlite:///{folder}/billing.db")
        Session.configure(bind=engine)
        seed(engine)
        total = 0
        with serving(app) as url, requests.Session() as client:
            client.trust_env = False
            for n in range(48):
                invoices = client.get(f"{url}/months/{n % 12}/invoices", timeout=20).json()
                total += sum(invoice["due"] for invoice in invoices)
        engine.dispose()
    print(f"{total} cents due")


if __name__ == "__main__":
    main()
