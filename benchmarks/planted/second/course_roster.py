"""Django list view; planted: a template property filters a prefetched relation, once per row."""

import sys
import tempfile

import django
from django.conf import settings
from django.db import connection, models
from django.test import Client
from django.urls import path
from django.views.generic import ListView

HEALTHY = "--healthy" in sys.argv
ROSTER = """<table>{% for student in object_list %}
<tr><td>{{ student.name }}</td><td>{{ student.current_course }}</td></tr>
{% endfor %}</table>"""
folder = tempfile.TemporaryDirectory()
settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["testserver"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder.name}/db"}},
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {
                "loaders": [("django.template.loaders.locmem.Loader", {"roster.html": ROSTER})]
            },
        }
    ],
)
django.setup()


class Student(models.Model):
    name = models.CharField(max_length=40)

    class Meta:
        app_label = "school"

    @property
    def current_course(self):
        if HEALTHY:
            return next(item.course for item in self.enrolments.all() if item.active)
        return self.enrolments.filter(active=True).first().course


class Enrolment(models.Model):
    student = models.ForeignKey(Student, models.CASCADE, related_name="enrolments")
    course = models.CharField(max_length=40)
    active = models.BooleanField()

    class Meta:
        app_label = "school"


class RosterView(ListView):
    queryset = Student.objects.prefetch_related("enrolments").order_by("name")
    template_name = "roster.html"


urlpatterns = [path("roster", RosterView.as_view())]


def main():
    with connection.schema_editor() as editor:
        editor.create_model(Student)
        editor.create_model(Enrolment)
    students = Student.objects.bulk_create(Student(name=f"Student {n}") for n in range(220))
    Enrolment.objects.bulk_create(
        Enrolment(student=student, course=f"Maths {year}", active=year == 2)
        for student in students
        for year in (1, 2)
    )
    client = Client()
    print("bytes:", sum(len(client.get("/roster").content) for _ in range(12)))
    connection.close()
    folder.cleanup()


if __name__ == "__main__":
    main()
