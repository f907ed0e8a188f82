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


@app.get("/maps")
def maps():
    return flask.Response(map(mark, ["/maps"]))


@app.get("/passes")
def passes():
    pieces = (mark("/passes").encode() for _ in range(1))
    return flask.Response(pieces, direct_passthrough=True)


@app.get("/asks-in-body")
def asks_in_body():
    def pieces():
        yield "first"
        app.test_client().get("/streams/inner").close()
        yield mark("/asks-in-body")

    return pieces()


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

if __name__ == "__main__":
    client = app.test_client()
    client.get("/streams/dropped")
    paths = "/streams/unread", "/missing", "/streams/late", "/asks-in-body"
    responses = list(map(client.get, paths))
    mark("nobody")
    assert all(response.data for response in responses[2:])
    mark("nobody")
