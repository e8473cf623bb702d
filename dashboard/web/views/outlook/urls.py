from django.urls import path

from dashboard.web.views.outlook import changes, forecast, usage

urlpatterns = [
    path("clusters/<cluster>/changes/", changes.changes, name="changes"),
    path("clusters/<cluster>/forecast/", forecast.forecast, name="forecast"),
    path("clusters/<cluster>/usage/", usage.usage, name="usage"),
]
