import threading

import flask
from marks import mark
from werkzeug.middleware.dispatcher import DispatcherMiddleware

app, shop, admin = flask.Flask("app"), flask.Blueprint("shop", "shop"), flask.Flask("admin")
meeting = threading.Barrier(3)


@shop.get("/items/<name>")
def item(name):
    return mark(flask.request.path), 203


@app.get("/meet/<name>")
def meet(name):
    """Three of these run at once."""
    mark(flask.request.path)
    meeting.wait()
    return mark(flask.request.path)


@app.get("/streams/<name>")
def streams(name):
    return (mark(f"/streams/{name}") for _ in range(2))


@app.get("/asks-itself")
def asks_itself():
    with app.test_request_context("/fails"):
        app.test_client().get("/shop/items/inner")
    return mark("/asks-itself")


@app.get("/fails")
def fails():
    raise RuntimeError


@admin.get("/users/<int:user>")
def user(user):
    return mark(f"/admin/users/{user}")


app.register_blueprint(shop, url_prefix="/shop")
app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {"/admin": admin})
