"""Django sign-up form under WSGI; planted: a name pattern backtracks on one visitor's name."""

import re
import sys
import threading
from wsgiref.simple_server import WSGIRequestHandler, make_server

import requests
from django import forms
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path
from django.views.generic import FormView

HEALTHY = "--healthy" in sys.argv
COMPANY = re.compile(r"^\w+( \w+)* ?$" if HEALTHY else r"^(\w+ ?)+$")
settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
)


class SignupForm(forms.Form):
    email = forms.EmailField()
    company = forms.CharField(max_length=80)

    def clean_company(self):
        name = self.cleaned_data["company"]
        if not COMPANY.match(name):
            raise forms.ValidationError("Use letters, digits and spaces only.")
        return name


class SignupView(FormView):
    form_class = SignupForm

    def form_valid(self, form):
        return JsonResponse({"subscribed": True})

    def form_invalid(self, form):
        return JsonResponse({"subscribed": False, "errors": form.errors})


class QuietHandler(WSGIRequestHandler):
    def log_message(self, *args):
        pass


urlpatterns = [path("signup", SignupView.as_view())]


def main():
    server = make_server("127.0.0.1", 0, get_wsgi_application(), handler_class=QuietHandler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    companies = [f"Harbour Studio {n}" for n in range(150)]
    companies[97] = "Northern Timbers Supplies Ltd."
    accepted = 0
    with requests.Session() as client:
        client.trust_env = False
        for number, company in enumerate(companies):
            reply = client.post(
                f"http://127.0.0.1:{server.server_port}/signup",
                data={"email": f"reader{number}@example.com", "company": company},
            )
            accepted += reply.json()["subscribed"]
    server.shutdown()
    print("accepted:", accepted)


if __name__ == "__main__":
    main()
