"""Flask and SQLAlchemy dispatch API; planted: a commit expires rows, so each one is reloaded."""

import logging
import sys
import tempfile
import threading

import httpx
from flask import Flask
from sqlalchemy import create_engine, insert, select, update
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker
from werkzeug.serving import make_server

HEALTHY = "--healthy" in sys.argv
app = Flask(__name__)
Session = sessionmaker(expire_on_commit=not HEALTHY)


class Base(DeclarativeBase):
    pass


class Shipment(Base):
    __tablename__ = "shipments"
    id: Mapped[int] = mapped_column(primary_key=True)
    van: Mapped[int] = mapped_column(index=True)
    address: Mapped[str]
    state: Mapped[str] = mapped_column(default="packed")

    def manifest_line(self):
        return {"id": self.id, "address": self.address, "state": self.state}


@app.post("/vans/<int:van>/dispatch")
def dispatch_van(van):
    with Session() as session:
        shipments = session.scalars(select(Shipment).where(Shipment.van == van)).all()
        session.execute(update(Shipment).where(Shipment.van == van).values(state="on the road"))
        session.commit()
        return [shipment.manifest_line() for shipment in shipments]


def main():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        engine = create_engine(f"sqlite:///{folder}/warehouse.db")
        Session.configure(bind=engine)
        Base.metadata.create_all(engine)
        with engine.begin() as connection:
            rows = [{"van": n % 12, "address": f"{n} Mill Lane"} for n in range(4800)]
            connection.execute(insert(Shipment), rows)
        server = make_server("127.0.0.1", 0, app)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        base_url = f"http://127.0.0.1:{server.server_port}"
        with httpx.Client(base_url=base_url, trust_env=False) as client:
            sent = sum(len(client.post(f"/vans/{van}/dispatch").json()) for van in range(12))
        server.shutdown()
        engine.dispose()
    print("dispatched:", sent)


if __name__ == "__main__":
    main()
